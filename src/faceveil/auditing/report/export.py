"""Scores in the formats of other tools. They carry no ids, and are sorted so that their order tells nothing."""

from pathlib import Path

from faceveil._runtime.files import write_bytes
from faceveil.auditing.measures import Scores
from faceveil.embeddings import Array


def export_scores(scores: Scores, folder: Path) -> list[Path]:
    """pyeer takes a file of each kind with a score a line; bob.measure takes one, with 1 or -1 before each score."""
    files = {}
    for scenario, (genuine, impostor) in scores.items():
        files[folder / "pyeer" / f"{scenario}_genuine.txt"] = _lines(genuine)
        files[folder / "pyeer" / f"{scenario}_impostor.txt"] = _lines(impostor)
        files[folder / "bob" / f"{scenario}.txt"] = _lines(genuine, "1 ") + _lines(impostor, "-1 ")
    for path, text in files.items():
        write_bytes(path, text.encode())
    return list(files)


def _lines(scores: Array, label: str = "") -> str:
    return "".join([f"{label}{score:.7f}\n" for score in scores.tolist()])
