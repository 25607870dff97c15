"""PolyProtect (Krivokuća Hahn and Marcel): each window of m values becomes one value of a secret polynomial."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from faceveil.embeddings import Array, as_matrix
from faceveil.errors import InputError, InvalidVectorError
from faceveil.keys.expansion import expand
from faceveil.schemes.base import Polynomial, Scheme, Scorer
from faceveil.schemes.codes import dots, quantise

MAX_EXPONENT = 64
MAX_LIMIT = 1_000_000


@dataclass(frozen=True)
class PolyProtect(Scheme):
    """The scheme: windows of `m` values that share `overlap` of them, with coefficients within ±`limit`."""

    name: ClassVar[str] = "polyprotect"
    m: int = 5
    overlap: int = 4
    limit: int = 50

    def __post_init__(self) -> None:
        _check_window(self.m, self.overlap)
        _check_limit(self.m, self.limit)

    def output_dimension(self, dimension: int) -> int:
        return output_dimension(dimension, self.m, self.overlap)

    def parameters(self, seeds: Array) -> tuple[Array, Array]:
        """The paper's parameters, with the largest coefficient moved to the linear term.

        A small coefficient there lets the even powers, which are positive for everyone, make strangers look alike.
        """
        coefficients, exponents = random_parameters(seeds, self.m, self.limit)
        rows, linear, largest = np.arange(len(seeds)), exponents.argmin(axis=1), np.abs(coefficients).argmax(axis=1)
        moved = coefficients.copy()
        moved[rows, linear], moved[rows, largest] = coefficients[rows, largest], coefficients[rows, linear]
        return moved, exponents

    def apply(self, prepared: Array, seeds: Array) -> Array:
        return _evaluate(prepared, *self.parameters(seeds), self.overlap)

    def estimate(self, templates: Array, seeds: Array) -> Array:
        """On unit vectors the linear term swamps the others, so a template is nearly a shifted copy."""
        if self.overlap < self.m - 1:
            raise InputError(
                f"With overlap {self.overlap}, each key keeps a different part of the face, so two templates cannot "
                "be compared. Search with a capture of each person instead (identify)."
            )
        coefficients, exponents = self.parameters(seeds)
        slot = exponents.argmin(axis=1)[:, None]
        vectors = np.zeros((len(templates), templates.shape[1] + self.overlap), np.float32)
        signed = templates * np.sign(np.take_along_axis(coefficients, slot, axis=1))
        np.put_along_axis(vectors, slot + np.arange(templates.shape[1]), signed, axis=1)
        return vectors

    def search_extras(self, seeds: Array) -> Array:
        return term_weights(*self.parameters(seeds)).astype(np.float32)

    def search_scorer(self, probes: Array) -> Scorer:
        each = [self._probe_scorer(probe) for probe in probes]
        return lambda codes, weights: np.column_stack([score(codes, weights) for score in each])

    def _probe_scorer(self, probe: Array) -> Scorer:
        terms = power_terms(probe[None], self.m, self.overlap)[0].T.copy()
        (term_codes, scales), gram = quantise(terms), terms @ terms.T

        def score(codes: Array, weights: Array) -> Array:
            lengths = np.sqrt(np.maximum(np.vecdot(weights @ gram, weights), 1e-30))
            return (dots(codes, term_codes) * weights) @ scales / lengths

        return score

    @property
    def polynomial(self) -> Polynomial:
        return Polynomial(self.overlap, self.parameters)


def polyprotect(vectors: ArrayLike, coefficients: ArrayLike, exponents: ArrayLike, overlap: int) -> Array:
    """The paper's map and nothing else: (n, d) to (n, k), or (d,) to (k,).

    `coefficients` and `exponents` are (m,), or (n, m) to give each row its own. The output is easy to invert and link.
    """
    matrix = as_matrix(vectors)
    if not np.isfinite(matrix).all():
        raise InvalidVectorError("A vector holds NaN or an infinite value. Embed that capture again.")
    factors, powers = _checked_parameters(coefficients, exponents, len(matrix))
    result = _evaluate(matrix.astype(np.result_type(matrix, np.float32), copy=False), factors, powers, overlap)
    return result[0] if np.ndim(vectors) == 1 else result


def random_parameters(seeds: Array, m: int = 5, limit: int = 50) -> tuple[Array, Array]:
    """(n, m) distinct non-zero coefficients within ±limit, and (n, m) permutations of 1..m, from rows of bytes."""
    _check_window(m, 0)
    _check_limit(m, limit)
    draws = expand(seeds, b"polyprotect", 16 * m).view("<u8")
    coefficients = _distinct(draws[:, :m], 2 * limit) - limit
    return coefficients + (coefficients >= 0), _distinct(draws[:, m:], m) + 1


def output_dimension(dimension: int, m: int, overlap: int) -> int:
    _check_window(m, overlap)
    return -(-max(dimension - m, 0) // (m - overlap)) + 1


def windows(vectors: Array, m: int, overlap: int) -> Array:
    """A read-only (n, k, m) view of the values that feed each output, with zeros to fill the last window."""
    step, dimension = m - overlap, vectors.shape[1]
    if padding := (output_dimension(dimension, m, overlap) - 1) * step + m - dimension:
        vectors = np.pad(vectors, ((0, 0), (0, padding)))
    return sliding_window_view(vectors, m, axis=1)[:, ::step]


def power_terms(vectors: Array, m: int, overlap: int) -> Array:
    """(n, k, m * m): each slot to each power. Under any key, a template is a weighted sum of these."""
    slots = windows(vectors, m, overlap)[..., None]
    return np.cumprod(np.repeat(slots, m, axis=3), axis=3).reshape(len(vectors), -1, m * m)


def term_weights(coefficients: Array, exponents: Array) -> Array:
    """(..., m) parameters as (..., m * m) weights on the `power_terms`."""
    m = exponents.shape[-1]
    weights = np.zeros((*exponents.shape[:-1], m * m))
    np.put_along_axis(weights, m * np.arange(m) + exponents - 1, coefficients, axis=-1)
    return weights


def _evaluate(vectors: Array, coefficients: Array, exponents: Array, overlap: int) -> Array:
    slots = windows(vectors, exponents.shape[1], overlap).transpose(0, 2, 1)
    result = np.zeros((len(vectors), slots.shape[2]), vectors.dtype)
    term = np.empty_like(result)
    # Taking terms in order of exponent lets all rows share each run of products, which is far faster than `**`.
    for slot in exponents.argsort(axis=1).T:
        values = slots[np.arange(len(vectors)), slot]
        np.multiply(values, coefficients[np.arange(len(slot)), slot, None].astype(vectors.dtype), out=term)
        for _ in range(exponents[0, slot[0]] - 1):
            term *= values
        result += term
    return result


def _distinct(draws: Array, choices: int) -> Array:
    """In each row, distinct integers below `choices`: each draw picks among those that earlier ones left."""
    picks = (draws % (choices - np.arange(draws.shape[1])).astype(np.uint64)).astype(np.int64)
    for column in range(draws.shape[1] - 2, -1, -1):
        picks[:, column + 1 :] += picks[:, column + 1 :] >= picks[:, column, None]
    return picks


def _checked_parameters(coefficients: ArrayLike, exponents: ArrayLike, rows: int) -> tuple[Array, Array]:
    try:
        factors, powers = np.atleast_2d(np.asarray(coefficients, float), np.asarray(exponents, float))
    except (TypeError, ValueError):
        raise InputError("Coefficients and exponents must be lists of numbers.") from None
    if factors.shape != powers.shape or factors.ndim != 2 or len(factors) not in (1, rows) or not factors.size:
        raise InputError(
            f"Found coefficients of shape {np.shape(coefficients)} and exponents of shape {np.shape(exponents)}. "
            "Give m of each, once or for every vector."
        )
    if not np.isfinite(factors).all() or not factors.all():
        raise InputError("Every coefficient must be finite and not zero.")
    ordered = np.sort(powers, axis=1)
    if not np.isin(ordered[0], np.arange(1, MAX_EXPONENT + 1)).all() or (ordered != ordered[0]).any():
        raise InputError(f"Exponents must be whole numbers from 1 to {MAX_EXPONENT}, the same set for every vector.")
    return factors, powers.astype(np.int64)


def _check_window(m: int, overlap: int) -> None:
    if not all(isinstance(size, int | np.integer) for size in (m, overlap)) or not 0 <= overlap < m <= MAX_EXPONENT:
        raise InputError(f"PolyProtect needs whole 0 <= overlap < m <= {MAX_EXPONENT}; found {overlap=} and {m=}.")


def _check_limit(m: int, limit: int) -> None:
    if not isinstance(limit, int | np.integer) or not m <= 2 * limit <= 2 * MAX_LIMIT:
        raise InputError(f"{m} distinct coefficients need a whole limit from {-(-m // 2)} to {MAX_LIMIT:,}: {limit=}.")
