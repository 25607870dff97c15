"""Section 4 of the PolyProtect paper, on any data."""

from functools import partial

from faceveil._runtime.files import PathLike
from faceveil._runtime.parallel import Scheduler
from faceveil.auditing.measures.cohort import checked_people
from faceveil.embeddings import Embeddings
from faceveil.reproduce.output import Json, Output
from faceveil.reproduce.polyprotect import figures, tables
from faceveil.reproduce.polyprotect.experiments import EXPERIMENTS, experiment
from faceveil.reproduce.polyprotect.paper import OVERLAPS


def reproduce(people: Embeddings, folder: PathLike, *, seed: int = 0, scheduler: Scheduler = None) -> tuple[Json, str]:
    """Fills `folder`, and returns the figures and the page of tables. Finished experiments there are not run again."""
    people = checked_people(people, seed)
    output = Output(folder, "PolyProtect: the paper's experiments", scheduler)
    tasks = [(name, overlap) for name in EXPERIMENTS for overlap in (None, *OVERLAPS)]
    results: Json = {name: {} for name in EXPERIMENTS}
    for (name, overlap), found in zip(
        tasks, output.grid("Experiments", partial(experiment, people, seed), tasks), strict=True
    ):
        results[name]["baseline" if overlap is None else str(overlap)] = found

    output.text(
        f"{len(people):,} samples of {people.dimension} values, split in half by person into a development and an "
        "evaluation set. The paper's numbers are for other faces (Mobio) and other models, so compare trends."
    )
    tables.accuracy_table(output, results["accuracy"])
    figures.roc_figure(output, results["accuracy"])
    tables.inversion_table(output, results["inversion"])
    figures.multiplicity_figure(output, results["inversion"], results["inversion"]["baseline"]["fmr"])
    tables.linkability_table(output, results["linkability"], "naive", 4)
    figures.naive_figure(output, results["linkability"])
    tables.linkability_table(output, results["linkability"], "strict", 5)
    figures.strict_figure(output, results["linkability"])
    return results, output.finish(results)
