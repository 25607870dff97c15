"""Verification accuracy: unprotected, with everyone under their own key, and with the key stolen."""

from collections.abc import Callable

import numpy as np

from faceveil.auditing.attacks.search import directions
from faceveil.auditing.cohort import USUAL_FMR, Sample
from faceveil.auditing.estimates import FMRS, Section, figure, supports, unsupported
from faceveil.auditing.pipelines import Pipeline, draw_keys
from faceveil.auditing.tally import EDGES, Curve, Tally, blocks
from faceveil.embeddings import Array

_CURVE_FMRS = np.geomspace(1e-6, 0.5, 70)
_HISTOGRAM_BINS = 80


def tally_scores(
    pipeline: Pipeline,
    sample: Sample,
    seed: int,
    *,
    own_keys: bool = False,
    watch: Callable[[Array, Array], None] | None = None,
) -> Tally:
    """Scores over ten trials. By default a block shares one key, as when an impostor has the victim's.

    The seed alone fixes which pairs meet, so pipelines are compared on the same ones.
    `watch(rows, scores)` sees each block's (b, b) scores.
    """
    tally, key_rng = Tally(sample.codes), np.random.default_rng([seed, 3])
    for rows in blocks(sample.codes, np.random.default_rng([seed, 2])):
        owners = np.unique(sample.codes[rows], return_inverse=True)[1] if own_keys else np.zeros(1, dtype=int)
        keys = draw_keys(int(owners.max()) + 1, key_rng)[owners]
        scores = tally.add(rows, directions(pipeline.protect(sample.vectors[rows], keys)))
        if watch:
            watch(rows, scores)
    return tally


def accuracy_figures(tally: Tally) -> Section:
    """EER, `tmr` at an FMR of 0.1%, TMR at each of the paper's rates, and what the plots need."""
    curve, resampled = tally.curve(), tally.resampled_curves()
    measurable = tally.repeated_people >= 2

    def measure(name: str, statistic: Callable[[Curve], float], supported: bool = True) -> Section:
        if not (measurable and supported):
            return unsupported(name)
        return figure(name, statistic(curve), np.array(list(map(statistic, resampled))), tally.repeated_people)

    def tmr(fmr: float) -> Section:
        return measure("tmr", lambda one: one.tmr_at(fmr), supports(fmr, tally.impostor_pairs))

    by_fmr = {str(fmr): tmr(fmr) for fmr in FMRS}
    fmrs = [float(fmr) for fmr in _CURVE_FMRS if measurable and supports(fmr, tally.impostor_pairs)]
    return {
        **measure("eer", Curve.eer),
        **by_fmr[str(USUAL_FMR)],
        "by_fmr": by_fmr,
        "genuine_pairs": tally.genuine_pairs,
        "impostor_pairs": tally.impostor_pairs,
        "roc": {"fmr": fmrs, "tmr": [curve.tmr_at(fmr) for fmr in fmrs]},
        "histogram": _histogram(curve),
    }


def _histogram(curve: Curve) -> Section:
    top = np.searchsorted(np.maximum(curve.fmr, curve.tmr), 1e-4) - 1
    bottom = np.searchsorted(np.minimum(curve.fmr, curve.tmr if curve.tmr.any() else 1), 1 - 1e-4)
    edges = np.linspace(EDGES[bottom], EDGES[top], _HISTOGRAM_BINS + 1)
    impostor, genuine = (np.diff(1 - np.interp(edges, EDGES[::-1], above[::-1])) for above in (curve.fmr, curve.tmr))
    return {"edges": edges.tolist(), "genuine": genuine.tolist(), "impostor": impostor.tolist()}
