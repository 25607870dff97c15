"""faceveil reproduce gft-gcn"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from faceveil.cli.options import SchedulerOption
from faceveil.cli.output import JsonOption, emit, note
from faceveil.errors import InputError, require


def reproduce_gft_gcn(
    scans: Annotated[
        Path | None, typer.Argument(help="A folder of scans, as for faceveil train. Without it, people are simulated.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for tables and figures.")] = Path("reproduction/gft-gcn"),
    full: Annotated[bool, typer.Option("--full", help="More simulated scans, training, keys and attacks.")] = False,
    morphable: Annotated[
        Path | None, typer.Option(help="The face model to simulate from: ICT-FaceKit's folder, or an .npz.")
    ] = None,
    people: Annotated[int | None, typer.Option(min=14, max=10_000, help="How many people to simulate.")] = None,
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

    from faceveil.fitting.mesh.faces import read_folder, simulate_faces
    from faceveil.fitting.mesh.morphable import load_morphable
    from faceveil.reproduce.gft_gcn.experiment import FULL, QUICK
    from faceveil.reproduce.gft_gcn.run import TITLE, reproduce
    from faceveil.reproduce.output import Output

    settings, model = FULL if full else QUICK, load_morphable(morphable)
    settings = replace(settings, seed=seed, people=people or settings.people)
    output = Output(out, TITLE, scheduler)
    if scans is None:
        faces = simulate_faces(model, settings.people, settings.scans, seed, scheduler)
        origin = f"simulated from {'the given morphable model' if morphable else 'the rough built-in face model'}"
    else:
        faces = read_folder(scans, units, scheduler)
        origin = f"from the given folder ({len(faces.refused):,} more were refused)"
        for reason in faces.refused:
            note(f"Skipped: {reason}")
    results = reproduce(faces, origin, model, settings, output)
    emit(as_json, results, output.finish(results))
    note(f"Tables and figures are in {out}.")
