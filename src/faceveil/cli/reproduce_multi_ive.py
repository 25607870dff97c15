"""faceveil reproduce multi-ive."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from faceveil.cli import options
from faceveil.cli.output import JsonOption, emit, note


@options.with_source
def reproduce_multi_ive(
    training: Annotated[list[Path], typer.Argument(help="Labelled faces to fit on: a file for each extractor.")],
    source: options.Source,
    test: Annotated[
        list[Path] | None,
        typer.Option(help="Other people to judge on. Repeatable. By default half of each training file."),
    ] = None,
    attributes: Annotated[str, typer.Option(help="The columns to hide, with commas. By default all.")] = "",
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to fill.")] = Path("multi-ive"),
    full: Annotated[
        bool, typer.Option("--full", help="The paper's whole protocol, which takes many CPU hours.")
    ] = False,
    seeds: Annotated[int | None, typer.Option(min=1, max=1000, help="Repeats: 2, or 10 with --full.")] = None,
    scheduler: options.SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the Multi-IVE paper's four experiments, and draw its Figures 2 to 5. Run it again to resume.

    Example: faceveil reproduce multi-ive feret_arcface.npz --test diveface_arcface.npz --test utk_arcface.npz
    """
    from faceveil.reproduce.multi_ive import FULL, QUICK, reproduce

    settings = FULL if full else QUICK
    results, page = reproduce(
        {str(path): source.read(path) for path in training},
        {str(path): source.read(path) for path in test or ()},
        output,
        attributes=attributes.split(",") if attributes else (),
        settings=replace(settings, seeds=seeds or settings.seeds),
        scheduler=scheduler,
    )
    emit(as_json, results, page)
    note(f"Wrote {output / 'results.md'}")
