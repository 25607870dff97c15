"""Leakage against EER, for each eraser at several strengths."""

from faceveil.auditing.leakage.attack import QUICK_ATTACKERS, attack, quick_leakage
from faceveil.embeddings import unit
from faceveil.erase import ERASERS
from faceveil.erase.budget import erased_eer
from faceveil.erase.faces import LabelledFaces
from faceveil.errors import CalibrationError


def curve(
    method: str, fitting: LabelledFaces, judges: LabelledFaces, pairs: LabelledFaces, seed: int
) -> list[dict[str, float | str]]:
    """Points from the weakest setting to the strongest; none if these people cannot support the eraser.

    Leakage is measured on `judges`, and the EER on `pairs`.
    """
    try:
        erasers = list(ERASERS[method].at_strengths(fitting, seed))
    except CalibrationError:
        return []
    points: list[dict[str, float | str]] = []
    for setting, eraser in erasers:
        erased = unit(eraser.apply(judges.vectors))
        leakage = quick_leakage(attack(erased, judges, list(fitting.labels), QUICK_ATTACKERS, seed))
        error = erased_eer(eraser.apply(pairs.vectors), pairs.persons)
        points.append({"setting": setting, "eer": error, "leakage": leakage})
    return points
