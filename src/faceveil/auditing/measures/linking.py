"""Linkability: can two templates under different keys be told to be of one person?"""

from dataclasses import dataclass, replace

import numpy as np

from faceveil.auditing.attacks.linkers import fit_linker, pair_products
from faceveil.auditing.attacks.no_key import Rebuilders
from faceveil.auditing.attacks.search import directions
from faceveil.auditing.measures.cohort import Cohort, Sample
from faceveil.auditing.measures.pipelines import Pipeline
from faceveil.auditing.measures.records import Estimate, Strongest
from faceveil.embeddings import Array
from faceveil.metrics.bootstrap import bundle_totals, resample
from faceveil.metrics.linkability import Linkability, score_linkability
from faceveil.schemes.polyprotect import polyprotect
from faceveil.schemes.strict import strict_parameters

EVEN_BINS = 50  # for the unlinkable range, whose ends lie where scores are sparse

_FEWEST_REPEATED = 10
_TEMPLATES = 3200
_SHUFFLES = 10


@dataclass(frozen=True)
class LinkerMarks:
    """A floor is what chance gives, with the people shuffled."""

    dsys: Estimate
    maximal: float
    floor: Estimate
    maximal_floor: float
    curve: Linkability


@dataclass(frozen=True, kw_only=True)
class Linking(Strongest[LinkerMarks]):
    unprotected_dsys: float
    strict: Strongest[LinkerMarks] | None = None  # only for PolyProtect as published
    people: int
    mated_pairs: int
    same_sample: bool


@dataclass(frozen=True, eq=False)
class Enrolments:
    """People who are each enrolled several times.

    vectors: (people, copies, d).
    pairs: (1 + shuffles, m, 2) indices into the flattened vectors: mated pairs, then lists with the people shuffled.
    """

    vectors: Array
    pairs: Array
    same_sample: bool

    @property
    def flat(self) -> Array:
        return self.vectors.reshape(-1, self.vectors.shape[-1])


def enrol_repeatedly(sample: Sample, copies: int, rng: np.random.Generator, templates: int = _TEMPLATES) -> Enrolments:
    """Mated pairs are of two different samples, or of one sample twice where hardly anyone has two."""
    repeated = np.flatnonzero(sample.sizes > 1)
    same_sample = len(repeated) < _FEWEST_REPEATED
    people = rng.permutation(np.arange(sample.count) if same_sample else repeated)[: templates // copies]
    rows = sample.pick(people, copies, rng)
    first, second = np.triu_indices(copies, 1)
    person, pair = np.nonzero((rows[:, first] != rows[:, second]) | same_sample)
    # The people are in random order, so a shift is a shuffle that leaves nobody with themselves.
    shifts = np.append(0, 1 + np.arange(_SHUFFLES) % (len(people) - 1))[:, None]
    sides = np.broadcast_arrays(person * copies + first[pair], (person + shifts) % len(people) * copies + second[pair])
    return Enrolments(sample.vectors[rows], np.stack(sides, axis=2), same_sample)


def matcher_linkability(templates: Array, pairs: Array, bins: int | None = None) -> Linkability:
    scores = pair_products(directions(templates), pairs)
    return score_linkability(mated=scores[0], non_mated=scores[1:], bins=bins)


def strict_templates(vectors: Array, score_range: tuple[float, float], overlap: int, rng: np.random.Generator) -> Array:
    """PolyProtect templates of (people, copies, d) vectors, flattened, with each copy's parameters chosen strictly."""
    coefficients, exponents = np.zeros((2, len(vectors), 0, 5), dtype=int)
    for faces in vectors.transpose(1, 0, 2):
        new = strict_parameters(faces, coefficients, exponents, score_range, overlap=overlap, random_bytes=rng.bytes)
        coefficients = np.concatenate([coefficients, new.coefficients[:, None]], axis=1)
        exponents = np.concatenate([exponents, new.exponents[:, None]], axis=1)
    flat = [values.reshape(-1, values.shape[-1]) for values in (vectors, coefficients, exponents)]
    return polyprotect(flat[0], flat[1], flat[2], overlap)


def measure_linking(pipeline: Pipeline, cohort: Cohort, keyless: Rebuilders, seed: int) -> Linking:
    rng = np.random.default_rng([seed, 6])
    practice, real = (enrol_repeatedly(sample, 4, rng) for sample in (cohort.development, cohort.evaluation))
    practice_templates = pipeline.protect_afresh(practice.flat, rng)
    linker = fit_linker(practice_templates, practice.pairs, keyless, seed)
    owners = real.pairs[0, :, 0] // real.vectors.shape[1]

    usual = _strongest(linker.scores(pipeline.protect_afresh(real.flat, rng), real.pairs), owners)
    strict = None
    if pipeline.polynomial and pipeline.kind == "published":
        score_range = matcher_linkability(practice_templates, practice.pairs, EVEN_BINS).unlinkable_range()
        templates = strict_templates(real.vectors, score_range, pipeline.polynomial.overlap, rng)
        strict = _strongest(linker.scores(templates, real.pairs), owners)
    return Linking(
        **vars(usual),
        unprotected_dsys=matcher_linkability(real.flat, real.pairs).dsys,
        strict=strict,
        people=len(real.vectors),
        mated_pairs=len(owners),
        same_sample=real.same_sample,
    )


def shuffled_linkability(lists: Array) -> list[Linkability]:
    """What chance gives: each shuffled list of (1 + shuffles, m) scores takes a turn as the mated one."""
    rows = range(1, len(lists))
    return [score_linkability(mated=lists[row], non_mated=np.delete(lists, [0, row], axis=0)) for row in rows]


def _strongest(scores: dict[str, Array], owners: Array) -> Strongest[LinkerMarks]:
    """To be a fair match for the strongest linker, its floor is that of the luckiest on each shuffle."""
    attacks, shuffles = {}, []
    for name, lists in scores.items():
        measured = score_linkability(mated=lists[0], non_mated=lists[1:])
        shuffles.append(np.array([[one.dsys, one.maximal] for one in shuffled_linkability(lists)]))
        dsys = _centred(measured.dsys, _resampled_spread(lists, measured.edges, owners))
        attacks[name] = LinkerMarks(dsys, measured.maximal, *_floors(shuffles[-1]), measured)
    best = max(attacks, key=lambda name: attacks[name].dsys.value)
    floor, maximal_floor = _floors(np.max(shuffles, axis=0))
    return Strongest(replace(attacks[best], floor=floor, maximal_floor=maximal_floor), best, attacks)


def _floors(shuffled: Array) -> tuple[Estimate, float]:
    """From (shuffles, 2) values of Dsys and of maximal linkability."""
    dsys, maximal = shuffled.mean(axis=0).tolist()
    return _centred(dsys, float(shuffled[:, 0].std(ddof=1))), maximal


def _resampled_spread(lists: Array, edges: Array, owners: Array) -> float:
    """The standard deviation of Dsys over resamples of the people who own the pairs."""
    bins = np.searchsorted(edges, lists, side="right") - 1
    counts = [resample(bundle_totals(owners, kind, width=len(edges) - 1)) for kind in (bins[0], bins[1:])]
    mated, non_mated = (kind / kind.sum(axis=1, keepdims=True) for kind in counts)
    return float(np.std([Linkability(edges, *shares).dsys for shares in zip(mated, non_mated, strict=True)]))


def _centred(value: float, spread: float) -> Estimate:
    # Resampling adds to a histogram's upward bias, so it gives the interval's width and not its place.
    return Estimate(value, max(value - 1.96 * spread, 0.0), min(value + 1.96 * spread, 1.0))
