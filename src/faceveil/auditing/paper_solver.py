"""Running the PolyProtect paper's solver on a pipeline's templates."""

import numpy as np

from faceveil.auditing.attacks.equations import Equations, solve
from faceveil.auditing.attacks.learned import fit_inverter
from faceveil.auditing.attacks.search import directions
from faceveil.auditing.estimates import Section
from faceveil.auditing.judge import Judge
from faceveil.auditing.pipelines import Pipeline, Polynomial, draw_keys
from faceveil.embeddings import Array
from faceveil.keys.expansion import scheme_seeds
from faceveil.schemes.polyprotect import polyprotect


def solver_figures(
    pipeline: Pipeline, polynomial: Polynomial, judge: Judge, copies: list[int], rng: np.random.Generator
) -> list[Section]:
    """The solver's marks given so many templates of each target, for each number in `copies`.

    It is handed the polynomials' exact values. Of a stored template, the key gives only their direction,
    so this favours the attacker.
    """
    examples = judge.cohort.prior.examples
    background = pipeline.prepare(judge.cohort.development.vectors[: len(examples)])
    equations = equations_of(pipeline.prepare(judge.targets), polynomial, max(copies), rng)
    to_face = fit_inverter(pipeline.prepare(examples), examples) if pipeline.kind == "stored" else directions
    figures = []
    for count in copies:
        solutions, solved = solve(equations.take(slice(None), count), background, rng)
        marks = judge.mark(to_face(directions(solutions)) * solved[:, None])
        solution_rate = float(solved.mean())
        match_rate = marks["success"] / solution_rate if solution_rate else None
        figures.append(marks | {"solution_rate": solution_rate, "match_rate": match_rate})
    return figures


def equations_of(inputs: Array, polynomial: Polynomial, copies: int, rng: np.random.Generator) -> Equations:
    coefficients, exponents = polynomial.parameters(scheme_seeds(draw_keys(len(inputs) * copies, rng)))
    templates = polyprotect(
        np.repeat(inputs, copies, axis=0).astype(float), coefficients, exponents, polynomial.overlap
    )
    by_face = [values.reshape(len(inputs), copies, -1) for values in (templates, coefficients, exponents)]
    return Equations(by_face[0], by_face[1], by_face[2], polynomial.overlap)
