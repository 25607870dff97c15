"""The report's tables, which the page and the terminal both show."""

from dataclasses import dataclass

from faceveil._runtime.text import decimal, percent
from faceveil.auditing.estimates import FMRS, Section
from faceveil.auditing.identification import FPIRS, RANKS
from faceveil.auditing.verdicts import keyless_leaks
from faceveil.auditing.words import ATTACKS, SCENARIOS, interval

Cell = str | tuple[str, str]  # text, or a figure and its interval


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Cell]]
    text_columns: int = 1


def accuracy(results: Section) -> Table:
    scenarios = {title: row for name, title in SCENARIOS.items() if (row := results["accuracy"].get(name))}
    return Table(
        ["Scenario", "EER", *(f"TMR at FMR {percent(fmr)}" for fmr in FMRS)],
        [
            [title, _rate(row, "eer"), *(_rate(at, "tmr") for at in row["by_fmr"].values())]
            for title, row in scenarios.items()
        ],
    )


def identification(results: Section) -> Table:
    found = {title: row for name, title in SCENARIOS.items() if (row := results["identification"].get(name))}
    return Table(
        ["Scenario", *(f"Rank {rank}" for rank in RANKS), *(f"Found at FPIR {percent(fpir)}" for fpir in FPIRS)],
        [
            [title, *(_rate(at, "rate") for at in (row["rank"] | row["open_set"]).values())]
            for title, row in found.items()
        ],
    )


def groups(results: Section) -> Table:
    named = [(f"Everyone (threshold {results['at_threshold']['threshold']:.3f})", results["at_threshold"])]
    if deployed := results.get("as_deployed"):
        named.append((f"Everyone, your own profile (threshold {deployed['threshold']:.3f}, not held out)", deployed))
    named += [(f"{name}: {label}", row) for name, rows in results["groups"].items() for label, row in rows.items()]
    return Table(
        ["Group", "People", "False matches (FMR)", "False refusals (FNMR)"],
        [[title, f"{row['people']:,}", _rate(row, "fmr"), _rate(row, "fnmr")] for title, row in named],
    )


def inversion(results: Section) -> Table:
    found = results["inversion"]
    rows: list[list[Cell]] = []
    for kind, holds in (("no_template", "Nothing"), ("no_key", "A template"), ("stolen_key", "Template and key")):
        for name, marks in found[kind]["attacks"].items():
            if "control" in marks:
                figures = _rate(marks, "success"), percent(marks["control"]), decimal(marks["mean_cosine"])
                rows.append([holds, ATTACKS[name], *figures, percent(marks["picks_owner"])])
    scores = found["scores"]
    rows.append(
        [
            f"{scores['scores']} scores",
            "Regression on scores",
            _rate(scores, "success"),
            percent(scores["control"]),
            "",
            "",
        ]
    )
    return Table(["Attacker has", "Attack", "Rebuilt", "Control", "Mean cosine", "Picks the owner"], rows, 2)


def linkability(results: Section) -> Table:
    variants = {"": results["linkability"], ", strict parameters": results["linkability"].get("strict", {})}
    rows: list[list[Cell]] = [
        [
            ATTACKS[name] + suffix,
            _dsys(row),
            *(decimal(row[column]) for column in ("floor", "maximal", "maximal_floor")),
        ]
        for suffix, variant in variants.items()
        for name, row in variant.get("attacks", {}).items()
    ]
    return Table(["Linker", "Dsys", "Its floor", "Maximal linkability", "Its floor"], rows)


def attributes(results: Section) -> Table:
    """Chance stands twice, since the two attacks draw their own people and may keep different rare classes."""
    keyless, keyed = results["attributes_without_key"], results.get("leakage", {}).get("attributes", {})

    def cells(row: Section | None, name: str) -> list[Cell]:
        if row is None:
            return [percent(None), ""]
        return [_rate({"rate": row[name], "rate_interval": row["interval"]}, "rate"), percent(row["chance"])]

    header = ["Attribute", "Without the key", "Chance"]
    if not keyed:
        return Table(header, [[name, *cells(row, "accuracy")] for name, row in keyless.items()])
    rows: list[list[Cell]] = [
        [name, *cells(keyless.get(name), "accuracy"), percent(row["unprotected"]), *cells(row, "stolen_key")]
        for name, row in keyed.items()
    ]
    return Table([*header, "Unprotected", "With the key", "Chance"], rows)


def comparison(results: Section) -> Table:
    """The audited pipeline, then the others."""
    header = ["Scheme", "EER", "TMR at FMR 0.1%", "Rebuilt, no template", "Rebuilt, no key", "Rebuilt, with key"]
    rows: list[list[Cell]] = [
        [
            one["name"],
            *(_rate(one["accuracy"]["stolen_key"], name) for name in ("eer", "tmr")),
            *(_rate(one["inversion"][kind], "success") for kind in ("no_template", "no_key", "stolen_key")),
            (decimal(one["linkability"]["dsys"]), f"floor {decimal(one['linkability']['floor'])}"),
            ", ".join(keyless_leaks(one)) or "none found",
        ]
        for one in (results, *results["comparison"])
    ]
    return Table([*header, "Dsys", "Leaks without the key"], rows)


def _rate(section: Section, name: str) -> Cell:
    return percent(section[name]), interval(section, name)


def _dsys(section: Section) -> Cell:
    return decimal(section["dsys"]), interval(section, "dsys")
