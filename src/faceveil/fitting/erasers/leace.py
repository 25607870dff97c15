"""Fitting LEACE: whiten, project out the differences between class means, and unwhiten."""

from faceveil.erase import Leace
from faceveil.fitting.erasers.cohort import Cohort
from faceveil.fitting.erasers.components import single, whiten


def fit_leace(cohort: Cohort) -> Leace:
    space = whiten(cohort)
    return Leace(
        tuple(cohort.labels),
        single(space.mean),
        encoder=single(space.whiten @ space.silent),
        decoder=single(space.silent.T @ space.restore),
    )
