"""Derives the built-in threshold for dlib's model, and prints its error rates.

Run as `python -m benchmarks.photo_thresholds DATA`, where DATA has faces/<set>_dlib128.npz and photos/london.
"""

import math
import sys
from pathlib import Path

import numpy as np

import faceveil as fv
from faceveil._runtime.text import percent, table
from faceveil.embeddings import unit

# FairFace is balanced by ethnicity and includes children, on whom the model does worst: 0.1% there would turn away
# close to half of LFW's genuine pairs.
ALLOWED_FMR = {"lfw": 1e-3, "orl": 1e-3, "fairface": 5e-3}


def scores(people: fv.Embeddings) -> tuple[np.ndarray, np.ndarray]:
    """The genuine and the impostor cosines of all pairs."""
    vectors, codes = unit(people.vectors), people.person_codes()
    cosines, once, same = vectors @ vectors.T, np.tri(len(codes), k=-1, dtype=bool), codes[:, None] == codes
    return cosines[once & same], cosines[once & ~same]


def main(data: Path) -> None:
    sets = {name: scores(fv.read(data / "faces" / f"{name}_dlib128.npz")) for name in (*ALLOWED_FMR, "london")}
    needed = [fv.metrics.threshold_at_fmr(impostor=sets[name][1], fmr=fmr) for name, fmr in ALLOWED_FMR.items()]
    threshold = math.ceil(1000 * max(needed)) / 1000
    sets["london photos"] = scores(fv.embed(data / "photos" / "london", "dlib"))
    rows = [
        (name, percent((impostor >= threshold).mean()), percent((genuine >= threshold).mean()) if len(genuine) else "")
        for name, (genuine, impostor) in sets.items()
    ]
    print(f"Threshold {threshold:.3f}", table(("set", "FMR", "TMR"), rows), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
