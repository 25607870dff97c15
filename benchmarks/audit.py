"""The audit, and the batched inversion inside it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import root

import faceveil as fv
from benchmarks.harness import FACEVEIL, Cost, Result, Size, measure, measure_command
from faceveil.auditing.attacks.equations import GUESSES, Equations, draw_guesses, solve
from faceveil.auditing.measures.cohort import Cohort, split_cohort
from faceveil.auditing.measures.inversion import Judge, equations_of
from faceveil.embeddings import unit
from faceveil.schemes.base import Polynomial
from faceveil.schemes.polyprotect import random_parameters, windows

# People, dimension and templates to invert. "usual" has as many rows as the LFW data in the docs.
SIZES = {"small": (100, 48, 50), "usual": (1890, 512, 380), "large": (18_900, 512, 3800)}
PAPER_SOLVES = 380 * 10  # its record-multiplicity test solves each template's system for 1 to 10 copies
PEER_TEMPLATES = 8


def run(size: Size, folder: Path) -> Iterator[Result]:
    count, dimension, templates = SIZES[size]
    people = fv.synthetic_people(count, samples=4, dimension=dimension)
    if size == "small":
        people = fv.Embeddings(people.vectors, people.subjects)
    inversion = _inversion(split_cohort(people, 0), templates)
    yield inversion

    peer = Cost(inversion.theirs.seconds / templates * PAPER_SOLVES, inversion.theirs.peak_mb)
    common = {
        "input": f"{len(people):,} x {dimension}",
        "peer": f"the paper's inversion test alone ({PAPER_SOLVES:,} solves with SciPy)",
        "theirs": peer,
        "note": "baseline scaled from single templates",
    }
    yield Result("audit", "API", ours=measure(lambda: fv.audit(None, people).save(folder / "api.html")), **common)
    fv.write(people, folder / "people.npz")
    yield Result("audit", "CLI", ours=measure_command(*FACEVEIL, "audit", "people.npz", folder=folder), **common)


def _inversion(cohort: Cohort, templates: int) -> Result:
    rng, background = np.random.default_rng(0), cohort.development.vectors
    targets = Judge.of(cohort, templates, rng).targets
    equations = equations_of(targets, Polynomial(2, random_parameters), 1, rng)
    found = {}
    ours = measure(lambda: found.update(ours=solve(equations, background, rng)[0]), repeats=3)
    one_by_one = partial(scipy_solution, equations, background, rng)
    theirs = measure(
        lambda: found.update(theirs=list(map(one_by_one, range(PEER_TEMPLATES)))), scale=templates / PEER_TEMPLATES
    )
    cosines = {
        name: np.vecdot(unit(rows[:PEER_TEMPLATES]), targets[:PEER_TEMPLATES]).mean() for name, rows in found.items()
    }
    note = "mean cosine with the face {ours:.2f}, SciPy's {theirs:.2f}; SciPy run on a part".format(**cosines)
    shape = f"{templates:,} templates of {targets.shape[1]} values"
    return Result("PolyProtect inversion", "API", shape, ours, 'scipy.optimize.root(method="lm")', theirs, note)


def scipy_solution(equations: Equations, background: np.ndarray, rng: np.random.Generator, row: int) -> np.ndarray:
    """The paper's loop. MINPACK needs as many equations as unknowns, so zeros fill them up."""
    coefficients, exponents, template = (
        equations.coefficients[row, 0],
        equations.exponents[row, 0],
        equations.templates[row, 0],
    )

    def residuals(vector: np.ndarray) -> np.ndarray:
        errors = np.zeros(len(vector))
        errors[: len(template)] = windows(vector[None], 5, equations.overlap)[0] ** exponents @ coefficients - template
        return errors

    for guess in draw_guesses(background, GUESSES, rng):
        if (solution := root(residuals, guess, method="lm")).success:
            break
    return solution.x
