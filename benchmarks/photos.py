"""Embedding photos with dlib's model, beside a plain loop over dlib that takes the face_recognition library's steps.

Needs face-recognition-models, and the London photos in FACEVEIL_DATA.
"""

import itertools
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from PIL import Image

import faceveil as fv
from benchmarks.harness import FACEVEIL, Result, Size, measure, measure_command
from faceveil.embedders.models import model_place, photo_model_files

PEER = "plain dlib loop"
PHOTOS = {"small": 12, "usual": 200, "large": 2000}
PHONE_PHOTOS = {"small": 0, "usual": 8, "large": 80}

_PLAIN_LOOP = """
import sys, dlib, numpy, PIL.Image
network, landmarks = dlib.face_recognition_model_v1(sys.argv[1]), dlib.shape_predictor(sys.argv[2])
detector = dlib.get_frontal_face_detector()
for path in sys.argv[3:]:
    pixels = numpy.array(PIL.Image.open(path).convert("RGB"))
    [network.compute_face_descriptor(pixels, landmarks(pixels, box), 1) for box in detector(pixels, 1)]
"""


def _dlib_files() -> tuple[Path, Path]:
    return photo_model_files(model_place("dlib"))


def run(size: Size, folder: Path) -> Iterator[Result]:
    data = Path(os.environ.get("FACEVEIL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (originals := sorted(data.glob("photos/london/*/*.jpg"))):
        print("Skipped the photo benchmarks: FACEVEIL_DATA has no photos/london.", file=sys.stderr)
        return
    yield _verify(*originals[:2], folder / "verify")
    yield from _compare(originals, PHOTOS[size], (400, 400), 40, folder / "portraits")
    if PHONE_PHOTOS[size]:
        yield from _compare(originals, PHONE_PHOTOS[size], (3000, 4000), 2, folder / "phone")


def _verify(enrolled: Path, probe: Path, folder: Path) -> Result:
    folder.mkdir(parents=True)
    for words in (("init", enrolled.parent, "--model", "dlib"), ("enroll", "alice", enrolled)):
        measure_command(*FACEVEIL, *words, folder=folder)
    ours = measure_command(*FACEVEIL, "verify", "alice", probe, folder=folder, repeats=3)
    theirs = measure_command(sys.executable, "-c", _PLAIN_LOOP, *_dlib_files(), probe, folder=folder, repeats=3)
    return Result(
        "verify a photo", "CLI", "400 x 400", ours, PEER, theirs, "the loop only embeds: it opens no database"
    )


def _compare(
    originals: list[Path], count: int, shape: tuple[int, int], peer_count: int, folder: Path
) -> Iterator[Result]:
    paths = [folder / "photos" / f"{number // 2:05}" / f"{number % 2}.jpg" for number in range(count)]
    for path, original in zip(paths, itertools.cycle(originals)):
        path.parent.mkdir(parents=True, exist_ok=True)
        canvas = Image.new("RGB", shape, "white")
        canvas.paste(Image.open(original).resize((shape[0], shape[0])))
        canvas.save(path, quality=92)
    plain = [sys.executable, "-c", _PLAIN_LOOP, *_dlib_files()]
    start_up = measure_command(*plain, folder=folder).seconds
    part = measure_command(*plain, *paths[:peer_count], folder=folder)
    loop_seconds = (part.seconds - start_up) * count / min(count, peer_count)
    theirs = replace(part, seconds=start_up + loop_seconds)
    what = f"{count:,} photos of {shape[0]} x {shape[1]}"
    note = "both load the model" + (f"; the loop is scaled from {peer_count} photos" if peer_count < count else "")
    yield Result("embed photos", "API", what, measure(lambda: fv.embed(folder / "photos", "dlib")), PEER, theirs, note)
    command = [*FACEVEIL, "embed", "photos", "--model", "dlib", "-o", "people.parquet"]
    yield Result("embed photos", "CLI", what, measure_command(*command, folder=folder), PEER, theirs, note)
