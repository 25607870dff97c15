"""Tables 1 and 3 to 5. `results` maps "baseline" and each overlap, as text, to one experiment's figures."""

from faceveil._runtime.text import decimal, percent
from faceveil.auditing.measures.records import FMRS
from faceveil.reproduce.output import Json, Output
from faceveil.reproduce.polyprotect import paper

_PAPER_COLUMNS = [f"Paper: {system}" for system in paper.SYSTEMS]


def accuracy_table(output: Output, results: Json) -> None:
    rows = []
    for column, fmr in enumerate(FMRS):
        for system, found in results.items():
            own, stolen = (
                found.get(name, found["own_key"])["by_fmr"][str(fmr)]["tmr"] for name in ("own_key", "stolen_key")
            )
            theirs = [
                paper.BASELINE_TMR[name] if system == "baseline" else paper.TMR[name][int(system)]
                for name in paper.SYSTEMS
            ]
            rows.append(
                [percent(fmr), system, percent(own), *(f"{tmrs[column]:.2f}%" for tmrs in theirs), percent(stolen)]
            )
    header = ["FMR", "Overlap", "Normal", *_PAPER_COLUMNS, "Stolen key"]
    output.table("table1", "Table 1: true match rate", header, rows)


def inversion_table(output: Output, results: Json) -> None:
    rows = []
    for column, fmr in enumerate(FMRS):
        for overlap in paper.OVERLAPS:
            found = results[str(overlap)]
            solver = found["paper_solver"][0]
            attacks = solver, found["learned_inverter"], found["no_key"], results["baseline"]["mean_face"]
            success, *others = (attack["by_fmr"][str(fmr)] for attack in attacks)
            matches = success / solver["solution_rate"] if success else success
            theirs = [paper.INVERSION[system][overlap][column] for system in paper.SYSTEMS]
            rows.append(
                [percent(fmr), overlap, *map(percent, [solver["solution_rate"], matches, success, *theirs, *others])]
            )
    header = [
        "FMR",
        "Overlap",
        "Solved",
        "Matched",
        "Success",
        *_PAPER_COLUMNS,
        "Learned inverter",
        "No key",
        "No template",
    ]
    output.table("table3", "Table 3: inversion of one template", header, rows)
    output.text(
        "Success is the solver's solution rate times its match rate. The last three columns are not in the paper."
    )


def linkability_table(output: Output, results: Json, selection: str, number: int) -> None:
    rows = []
    for overlap in paper.OVERLAPS:
        found = results[str(overlap)][selection]
        theirs = [f"{paper.DSYS[selection][system][overlap]:.2f}" for system in paper.SYSTEMS]
        rows.append(
            [overlap, decimal(found["dsys"]), decimal(found["floor"]), *theirs, decimal(found["slot_guessing_dsys"])]
        )
    header = ["Overlap", "Dsys", "Floor", *_PAPER_COLUMNS, "After slot guessing"]
    output.table(f"table{number}", f"Table {number}: linkability with {selection} parameters", header, rows)
