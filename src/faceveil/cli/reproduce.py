"""`faceveil reproduce`: a subcommand for each paper."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from faceveil.cli import options
from faceveil.cli.options import SchedulerOption, Source
from faceveil.cli.output import JsonOption, emit, note
from faceveil.errors import InputError, require
from faceveil.schemes.diffusion import MAX_STEPS

FolderOption = Annotated[Path, typer.Option("--output", "-o", help="The folder to fill.")]

reproduce = options.group(
    "Repeat a paper's experiments on your data, beside its own numbers.\n\n"
    "Example: faceveil reproduce polyprotect people.csv"
)


@reproduce.command("polyprotect")
@options.with_source
def reproduce_polyprotect(
    data: Annotated[Path, typer.Argument(help="A table of people, or a folder of photos or scans.")],
    source: Source,
    output: FolderOption = Path("polyprotect"),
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


@reproduce.command("multi-ive")
@options.with_source
def reproduce_multi_ive(
    training: Annotated[list[Path], typer.Argument(help="Labelled faces to fit on: a file for each extractor.")],
    source: Source,
    test: Annotated[
        list[Path] | None,
        typer.Option(help="Other people to judge on. Repeatable. By default half of each training file."),
    ] = None,
    attributes: Annotated[str, typer.Option(help="The columns to hide, with commas. By default all.")] = "",
    output: FolderOption = Path("multi-ive"),
    full: Annotated[
        bool, typer.Option("--full", help="The paper's whole protocol, which takes many CPU hours.")
    ] = False,
    seeds: Annotated[int | None, typer.Option(min=1, max=1000, help="Repeats: 2, or 10 with --full.")] = None,
    scheduler: SchedulerOption = None,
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


@reproduce.command("gft-gcn")
def reproduce_gft_gcn(
    scans: Annotated[
        Path | None, typer.Argument(help="A folder of scans, as for faceveil train. Without it, people are simulated.")
    ] = None,
    out: FolderOption = Path("gft-gcn"),
    full: Annotated[bool, typer.Option("--full", help="More simulated scans, training, keys and attacks.")] = False,
    morphable: Annotated[
        Path | None, typer.Option(help="The face model to simulate from: ICT-FaceKit's folder, or an .npz.")
    ] = None,
    people: Annotated[int | None, typer.Option(min=14, max=10_000, help="How many people to simulate.")] = None,
    coefficients: Annotated[
        list[int] | None, typer.Option(min=2, help="K, in place of 10, 20 and 25. Repeatable.")
    ] = None,
    steps: Annotated[
        list[int] | None, typer.Option(min=1, max=MAX_STEPS, help="T, in place of 25, 50 and 75. Repeatable.")
    ] = None,
    units: Annotated[str | None, typer.Option(help="The scans' unit: mm, cm, m, in, or millimetres per unit.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Picks the people, their split and the keys.")] = 0,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tables 1-3 and Figures 3-8 of the GFT-GCN paper, on unseen people. Run it again to resume.

    Example: faceveil reproduce gft-gcn scans/ --full
    """
    if scans is not None and people is not None:
        raise InputError("--people sets the size of a simulation. Leave out either it or the folder of scans.")
    for module in ("jax", "optax"):
        require(module, extra="train")

    from faceveil.embedders.mesh import load_model
    from faceveil.fitting.mesh.faces import read_folder, simulate_faces
    from faceveil.fitting.mesh.morphable import load_morphable
    from faceveil.reproduce.gft_gcn.experiment import FULL, QUICK
    from faceveil.reproduce.gft_gcn.run import TITLE, reproduce
    from faceveil.reproduce.output import Output

    settings, model = FULL if full else QUICK, load_morphable(morphable)
    settings = replace(
        settings,
        seed=seed,
        people=people or settings.people,
        coefficients=tuple(sorted(set(coefficients or settings.coefficients))),
        steps=tuple(sorted(set(steps or settings.steps))),
    )
    if settings.coefficients[-1] > (most := load_model().reference.basis.shape[1]):
        raise InputError(f"--coefficients can be at most {most}, not {settings.coefficients[-1]}.")
    output = Output(out, TITLE, scheduler)
    if scans is None:
        faces = simulate_faces(model, settings.people, settings.scans, seed, scheduler)
        origin = "simulated from the " + ("given face model" if morphable else "built-in face model, an easy case")
    else:
        faces = read_folder(scans, units, scheduler)
        origin = f"from the given folder ({len(faces.refused):,} more were refused)"
        for reason in faces.refused:
            note(f"Skipped: {reason}")
    results = reproduce(faces, origin, model, settings, output)
    emit(as_json, results, output.finish(results))
    note(f"Tables and figures are in {out}.")
