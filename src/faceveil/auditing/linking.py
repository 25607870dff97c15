"""Linkability: can two templates under different keys be told to be of one person?"""

from dataclasses import dataclass

import numpy as np

from faceveil.auditing.attacks.linkers import fit_linker, pair_products
from faceveil.auditing.attacks.no_key import Rebuilders
from faceveil.auditing.attacks.search import directions
from faceveil.auditing.cohort import Cohort, Sample
from faceveil.auditing.estimates import BUNDLES, Section, resampling_weights
from faceveil.auditing.judge import strongest
from faceveil.auditing.pipelines import Pipeline
from faceveil.embeddings import Array
from faceveil.metrics.linkability import Linkability, score_linkability
from faceveil.schemes.polyprotect import polyprotect
from faceveil.schemes.strict import strict_parameters

EVEN_BINS = 50  # for the unlinkable range, whose ends lie where scores are sparse

_FEWEST_REPEATED = 10
_TEMPLATES = 3200
_SHUFFLES = 10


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


def linkability_figures(pipeline: Pipeline, cohort: Cohort, keyless: Rebuilders, seed: int) -> Section:
    rng = np.random.default_rng([seed, 6])
    practice, real = (enrol_repeatedly(sample, 4, rng) for sample in (cohort.development, cohort.evaluation))
    practice_templates = pipeline.protect_afresh(practice.flat, rng)
    linker = fit_linker(practice_templates, practice.pairs, keyless, seed)
    owners = real.pairs[0, :, 0] // real.vectors.shape[1]

    figures = _figures(linker.scores(pipeline.protect_afresh(real.flat, rng), real.pairs), owners)
    figures["unprotected_dsys"] = matcher_linkability(real.flat, real.pairs).dsys
    if pipeline.polynomial and pipeline.kind == "published":
        score_range = matcher_linkability(practice_templates, practice.pairs, EVEN_BINS).unlinkable_range()
        templates = strict_templates(real.vectors, score_range, pipeline.polynomial.overlap, rng)
        figures["strict"] = _figures(linker.scores(templates, real.pairs), owners)
    return figures | {"people": len(real.vectors), "mated_pairs": len(owners), "same_sample": real.same_sample}


def linkability_curve(measured: Linkability) -> Section:
    parts = {"edges": measured.edges, "mated": measured.mated, "non_mated": measured.non_mated, "local": measured.local}
    return {name: values.tolist() for name, values in parts.items()}


def shuffled_linkability(lists: Array) -> list[Linkability]:
    """What chance gives: each shuffled list of (1 + shuffles, m) scores takes a turn as the mated one."""
    rows = range(1, len(lists))
    return [score_linkability(mated=lists[row], non_mated=np.delete(lists, [0, row], axis=0)) for row in rows]


def _figures(scores: dict[str, Array], owners: Array) -> Section:
    """The strongest linker's figures. To be a fair match, its floor is that of the luckiest on each shuffle."""
    attacks, floors = {}, []
    for name, lists in scores.items():
        measured = score_linkability(mated=lists[0], non_mated=lists[1:])
        floors.append([[one.dsys, one.maximal] for one in shuffled_linkability(lists)])
        attacks[name] = {
            **_centred("dsys", measured.dsys, _resampled_spread(lists, measured.edges, owners)),
            "maximal": measured.maximal,
            **_floors(np.array(floors[-1])),
            "curve": linkability_curve(measured),
        }
    return strongest(attacks, "dsys") | _floors(np.max(floors, axis=0))


def _floors(shuffled: Array) -> Section:
    """From (shuffles, 2) values of Dsys and of maximal linkability."""
    means, spreads = shuffled.mean(axis=0), shuffled.std(axis=0, ddof=1)
    return _centred("floor", means[0], spreads[0]) | {"maximal_floor": float(means[1])}


def _resampled_spread(lists: Array, edges: Array, owners: Array) -> float:
    """The standard deviation of Dsys over resamples of the people who own the pairs."""
    bundles, bins = owners % BUNDLES, np.searchsorted(edges, lists, side="right") - 1
    counts = np.zeros((2, int(bundles.max()) + 1, len(edges) - 1))
    np.add.at(counts, ((np.arange(len(lists)) > 0).astype(int)[:, None], bundles, bins), 1)
    resampled = resampling_weights(counts.shape[1]) @ counts
    mated, non_mated = resampled / resampled.sum(axis=2, keepdims=True)
    return float(np.std([Linkability(edges, *shares).dsys for shares in zip(mated, non_mated, strict=True)]))


def _centred(name: str, value: float, spread: float) -> Section:
    # Resampling adds to a histogram's upward bias, so it gives the interval's width and not its place.
    return {
        name: float(value),
        f"{name}_interval": np.clip([value - 1.96 * spread, value + 1.96 * spread], 0, 1).tolist(),
    }
