"""faceveil train: a 3D face model and its diffusion, from the user's scans or from simulated ones."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from faceveil._runtime.paths import shown
from faceveil.cli.options import SchedulerOption, rate
from faceveil.cli.output import JsonOption, emit, note, percent, table
from faceveil.errors import InputError, require

if TYPE_CHECKING:
    from faceveil.fitting.mesh.stages import Stages

_ROWS = {
    "shipped": "the shipped model",
    "lda": "LDA on the same features",
    "network": "the trained network",
    "diffusion": "with diffusion, everyone under one key",
}


def train(
    scans: Annotated[Path | None, typer.Argument(help="A subfolder of scans a person, BU-3DFE or FaceScape.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the model, the profile and checkpoints.")] = Path("trained"),
    simulate: Annotated[Path | None, typer.Option(help="Train on scans simulated from this morphable model.")] = None,
    people: Annotated[int, typer.Option(min=14, max=100_000, help="How many people to simulate.")] = 5000,
    scans_each: Annotated[int, typer.Option(min=2, max=100, help="How many scans of each to simulate.")] = 4,
    coefficients: Annotated[int, typer.Option(min=1, max=128, help="K, the graph frequencies to keep.")] = 96,
    steps: Annotated[int, typer.Option(min=1, max=1000, help="T, the diffusion's steps.")] = 50,
    epochs: Annotated[int, typer.Option(min=1, help="The most epochs for the network.")] = 20,
    fine_tune: Annotated[bool, typer.Option("--fine-tune", help="Begin with the shipped network and its K.")] = False,
    fmr: Annotated[
        float | None, typer.Option(parser=rate, metavar="RATE", help="The profile's false match rate; 0.1% by default.")
    ] = None,
    units: Annotated[str | None, typer.Option(help="mm, cm, m, in, or millimetres per unit.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the split and the training; never a key.")] = 0,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train the 3D face model, then the diffusion, on people split 70/15/15. Run it again to resume.

    Example: faceveil train scans/ --out trained/
    """
    from faceveil.fitting import thresholds
    from faceveil.fitting.mesh.faces import read_folder
    from faceveil.fitting.mesh.morphable import load_morphable
    from faceveil.fitting.mesh.simulated import simulated_set
    from faceveil.fitting.mesh.stages import fit_stages

    model_file, profile_file, checkpoints = out / "model.safetensors", out / "profile.safetensors", out / "checkpoints"
    if model_file.exists() or profile_file.exists():
        raise InputError(f"{out} already holds a model or a profile, which a site may need. Choose another --out.")
    wanted = thresholds.check_fmr(thresholds.DEFAULT_FMR if fmr is None else fmr)
    require("optax", extra="train")
    if scans is not None and simulate is None:
        faces = read_folder(scans, units, scheduler)
    elif scans is None and simulate is not None and fmr is None and not fine_tune:
        faces = simulated_set(load_morphable(simulate), people, scans_each, checkpoints, seed=seed, scheduler=scheduler)
    else:
        raise InputError("Give either a folder of scans, or --simulate without --fmr and --fine-tune.")
    for reason in faces.refused:
        note(f"Skipped: {reason}")
    held_out = sum(len(set(part.subjects)) for part in faces.split(seed)[1:])
    if fmr is not None:
        thresholds.check_enough_people(held_out, wanted)

    stages = fit_stages(
        faces,
        coefficients=coefficients,
        steps=steps,
        epochs=epochs,
        fine_tune=fine_tune,
        compare_shipped=simulate is None,
        seed=seed,
        checkpoints=checkpoints,
    )
    calibrated = simulate is None and thresholds.lowest_fmr(held_out) <= wanted
    profile = stages.calibrated(wanted) if calibrated else stages.profile
    stages.model.save(model_file, overwrite=False)
    profile.save(profile_file)
    _remember(model_file)

    if calibrated:
        verdict = f"Its threshold, {profile.threshold:.4f}, is set for an FMR of {percent(wanted)} on held-out people."
    else:
        cause = "simulated people cannot" if simulate else f"{held_out} held-out people are too few to"
        verdict = f"It matches nobody yet: {cause} set a threshold. Run faceveil calibrate on other people's scans."
    summary = {
        "model": str(model_file),
        "model_id": stages.model.id,
        "profile": str(profile_file),
        "threshold": profile.threshold if calibrated else None,
        "scans": len(faces),
        "refused": faces.refused,
        "people": stages.people,
        "test_eer": stages.test_eer,
    }
    closing = shown(f"Wrote {model_file} and the profile {profile_file}. {verdict}")
    emit(as_json, summary, f"{_describe(stages)}\n{closing}")


def _remember(model_file: Path) -> None:
    """So that a site made from the profile finds its model without --model."""
    from faceveil.embedders import models

    models.remember(models.load_model(model_file))


def _describe(stages: "Stages") -> str:
    rows = [(label, percent(stages.test_eer[name])) for name, label in _ROWS.items() if name in stages.test_eer]
    split = ", ".join(f"{count:,} for {part}" for part, count in stages.people.items())
    return f"People: {split}.\n{table(['On the test people', 'EER'], rows)}"
