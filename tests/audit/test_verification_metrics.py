import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import faceveil as fv
from faceveil.embeddings import unit
from faceveil.metrics.pairs import pair_scores

scores = st.lists(st.integers(-5, 5).map(float) | st.floats(-5, 5), min_size=1, max_size=30)


def test_eer_at_the_extremes():
    assert fv.metrics.eer(genuine=[1] * 3, impostor=[1] * 7) == 0.5
    assert fv.metrics.eer(genuine=[2, 3], impostor=[0, 1]) == 0
    assert fv.metrics.eer(genuine=[0, 1], impostor=[2, 3]) == 1


@given(scores, scores)
def test_eer_is_that_of_the_whole_curve_in_any_row_order(genuine, impostor):
    expected = fv.metrics.roc(genuine=genuine, impostor=impostor).eer()
    assert fv.metrics.eer(genuine=genuine[::-1], impostor=sorted(impostor)) == pytest.approx(expected)


@given(scores, scores, st.floats(0, 1))
def test_tmr_is_the_best_that_the_fmr_allows(genuine, impostor, fmr):
    curve = fv.metrics.roc(genuine=genuine, impostor=impostor)
    best = curve.tmr[curve.fmr <= fmr + 1e-9 / len(impostor)].max()
    assert fv.metrics.tmr_at_fmr(genuine=genuine, impostor=impostor, fmr=fmr) == pytest.approx(best)


@pytest.mark.parametrize("bad", [[], [np.nan], [np.inf], ["high"]])
def test_unusable_scores_are_refused(bad):
    with pytest.raises(fv.InputError, match="genuine"):
        fv.metrics.eer(genuine=bad, impostor=[0.1])


@pytest.mark.parametrize("offset", [0, 3])
def test_binned_pairs_agree_with_exact_scores(people, offset):
    vectors, codes = unit(people.vectors + offset), people.person_codes()
    upper, all_scores = np.triu_indices(len(codes), 1), vectors @ vectors.T
    same, values = (codes[:, None] == codes)[upper], all_scores[upper]
    exact = {"genuine": values[same], "impostor": values[~same]}
    binned = pair_scores(vectors, codes)
    assert (binned.genuine.sum(), binned.impostor.sum()) == (same.sum(), 2 * (~same).sum())
    assert binned.eer() == pytest.approx(fv.metrics.eer(**exact), abs=1e-3)
    assert binned.tmr_at_fmr(1e-3) == pytest.approx(fv.metrics.tmr_at_fmr(**exact, fmr=1e-3), abs=5e-3)


@pytest.mark.parametrize("misleading", [False, True])
def test_eer_is_exact_whatever_its_sample_suggests(misleading):
    genuine, impostor = np.random.default_rng(0).normal([[2], [0]], 1, (2, 20_000))
    impostor[::2] -= 3 * misleading
    expected = fv.metrics.roc(genuine=genuine, impostor=impostor).eer()
    assert fv.metrics.eer(genuine=genuine, impostor=impostor) == pytest.approx(expected, abs=1e-12)
