"""Pictures of what the model is given: each photo's aligned face, or each scan's fitted surface."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from faceveil._runtime.files import staged
from faceveil._runtime.parallel import map_tasks
from faceveil._runtime.progress import track
from faceveil._runtime.text import shown
from faceveil.embedders.batch import Sources, plan
from faceveil.embedders.captures import Failure, read_capture
from faceveil.embedders.models import load_model
from faceveil.embedders.tasks import EmbeddingJob
from faceveil.errors import CaptureError, InputError


def write_previews(
    paths: Sources,
    target: Path,
    model_name: str | None,
    largest_face: bool,
    units: str | None,
    report: Callable[[Failure], object],
) -> int:
    """Draw each capture into the folder `target`, or a single one as the file `target`. Returns how many were drawn."""
    model, captures = plan(paths, model_name, report)
    sources, target = [capture.path.absolute() for capture in captures], target.absolute()
    root = Path(os.path.commonpath([source.parent for source in sources]))
    if target.suffix.lower() != ".png":
        pictures = [target / f"{source.relative_to(root)}.png" for source in sources]
    elif len(sources) == 1:
        pictures = [target]
    else:
        raise InputError(f"{len(sources):,} previews do not fit in one file. Give --preview a folder.")
    # There they could replace a photo, and the next run would take them for somebody's photos.
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not model.takes_scans and target.resolve().is_relative_to(Path(given).resolve()):
            raise InputError(f"The previews would land among the photos. Choose a place outside {shown(given)}.")
    draw = partial(_draw, EmbeddingJob(model.name, model.id, largest_face, units))
    pairs = list(zip(sources, pictures, strict=True))
    outcomes = map_tasks(draw, pairs) if len(pairs) > 1 else map(draw, pairs)
    failures = [failure for failure in track(outcomes, "Drawing previews", len(pairs)) if failure]
    for failure in failures:
        report(failure)
    if len(failures) == len(pairs):
        raise CaptureError("There is no usable face to draw.", "no_face")
    return len(pairs) - len(failures)


def _draw(job: EmbeddingJob, pair: tuple[Path, Path]) -> Failure | None:
    source, picture = pair
    model = load_model(job.model_name)
    try:
        content = read_capture(source)
        if model.takes_scans:
            model.network.preview(content, shown(source), job.units, picture)
            return None
        crop = model.network.crop(content, shown(source), largest_face=job.largest_face)
    except CaptureError as error:
        return Failure(source, str(error), error.code)
    from PIL import Image

    with staged(picture, private=True) as draft:
        Image.fromarray(crop).save(draft, "PNG")
    return None
