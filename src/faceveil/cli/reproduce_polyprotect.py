"""faceveil reproduce polyprotect: the paper's tables and figures on the user's data."""

from pathlib import Path
from typing import Annotated

import typer

from faceveil.cli import options
from faceveil.cli.options import SchedulerOption, Source
from faceveil.cli.output import JsonOption, emit, note


@options.with_source
def reproduce_polyprotect(
    data: Annotated[Path, typer.Argument(help="A table of people, or a folder of photos or scans.")],
    source: Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to fill.")] = Path("polyprotect"),
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same results.")] = 0,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make Tables 1 and 3-5 and Figures 4-7 of the PolyProtect paper, beside its numbers. Run it again to resume.

    Example: faceveil reproduce polyprotect people.csv -o polyprotect/
    """
    from faceveil.reproduce.polyprotect import reproduce

    results, page = reproduce(source.read(data), output, seed=seed, scheduler=scheduler)
    emit(as_json, results, page)
    note(f"Wrote {output / 'results.md'}")
