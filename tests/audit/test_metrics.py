import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import faceveil as fv
from faceveil.auditing.measures.records import Estimate, rate
from faceveil.embeddings import unit
from faceveil.metrics.pairs import DistanceBins, PairScores, pair_scores
from faceveil.metrics.sampling import blocks, sample_people

scores = st.lists(st.floats(-1, 1, width=32), min_size=1, max_size=60)


@pytest.mark.parametrize(
    ("shift", "spread", "omega"), [(0, 1, 1), (0.5, 1, 1), (2, 1, 1), (4, 1, 1), (0, 3, 1), (2, 1, 0.1)]
)
def test_dsys_agrees_with_the_closed_form_for_two_gaussians(shift, spread, omega):
    rng, grid = np.random.default_rng(0), np.linspace(-15, 15, 30_001)
    mated, other = norm.pdf(grid, shift, spread), norm.pdf(grid)
    exact = np.trapezoid(mated * np.maximum(omega * mated - other, 0) / (omega * mated + other), grid)
    found = fv.metrics.dsys(mated=rng.normal(shift, spread, 100_000), non_mated=rng.normal(size=100_000), omega=omega)
    assert found == pytest.approx(exact, abs=0.01)


def test_maximal_linkability_agrees_with_the_closed_form():
    rng = np.random.default_rng(0)
    found = fv.metrics.maximal_linkability(mated=rng.normal(1, 1, 100_000), non_mated=rng.normal(size=100_000))
    assert found == pytest.approx(np.log2(2 * norm.cdf(0.5)), abs=0.01)


@given(scores, scores)
def test_linkability_is_zero_for_equal_scores_and_one_for_separate_ones(first, second):
    assert fv.metrics.dsys(mated=first, non_mated=first) == 0
    assert fv.metrics.dsys(mated=np.add(first, 3), non_mated=second) == pytest.approx(1)
    assert 0 <= fv.metrics.maximal_linkability(mated=first, non_mated=second) <= 1


def test_the_unlinkable_range_lies_between_the_mated_bumps():
    rng = np.random.default_rng(0)
    bumps = rng.choice([-0.9, 0.9], 2000) + rng.normal(0, 0.02, 2000)
    mated, other = np.append(rng.normal(0, 0.2, 8000), bumps), rng.normal(0, 0.2, 50_000)
    low, high = fv.metrics.score_linkability(mated=mated, non_mated=other).unlinkable_range()
    assert -0.8 < low < -0.25 < 0.25 < high < 0.8


@pytest.mark.parametrize("bad", [[], [0.1, np.nan]])
def test_linkability_refuses_missing_scores(bad):
    with pytest.raises(fv.Error, match="mated"):
        fv.metrics.dsys(mated=bad, non_mated=[0.1])


def test_search_ranks_like_a_full_sort_and_counts_ties_against_the_probe():
    rng = np.random.default_rng(0)
    gallery, mates = unit(rng.normal(size=(50, 8))), rng.integers(50, size=200)
    probes = unit(gallery[mates] + 0.4 * rng.normal(size=(200, 8)))
    found = fv.metrics.search(probes=probes, gallery=gallery, mates=mates)
    assert (found.rank == 1 + (np.argsort(-probes @ gallery.T) == mates[:, None]).argmax(axis=1)).all()
    assert np.mean(found.best_other >= found.threshold_at_fpir(0.1)) == 0.1
    assert fv.metrics.search(probes=np.eye(2)[:1], gallery=np.eye(2)[[0, 0]], mates=np.array([0])).rank_rate(1) == 0


@given(st.lists(st.integers(1, 50), min_size=2, max_size=120))
def test_blocks_hold_every_row_once_and_split_nobody(sizes):
    codes = np.repeat(np.arange(len(sizes)), sizes)
    dealt = list(blocks(codes, np.random.default_rng(0), trials=1))
    assert sorted(np.concatenate(dealt)) == list(range(len(codes)))
    assert sum(len(set(codes[rows])) for rows in dealt) == len(sizes)
    assert max(map(len, dealt)) <= 650


def test_intervals_resample_people_not_scores():
    people = np.repeat(np.arange(40), 100)
    half = rate(people < 20, people)
    assert half.high - half.low == pytest.approx(2 * 1.96 * 0.5 / np.sqrt(40), rel=0.2)
    assert rate(people < 0, people) == Estimate(0, 0, 3 / 40)


def test_the_eer_interval_matches_the_spread_between_draws_of_people():
    people = fv.synthetic_people(2000, samples=3, dimension=16, seed=1)
    vectors, codes = unit(people.vectors), people.person_codes()
    eers, spreads = [], []
    for draw in range(20):
        rows = np.flatnonzero(codes % 20 == draw)
        tally = PairScores(codes[rows] // 20, DistanceBins())
        tally.add_block(np.arange(len(rows)), vectors[rows] @ vectors[rows].T)
        eers.append(tally.eer())
        spreads += [np.std([curve.eer() for curve in tally.resampled_rocs()])] if draw < 4 else []
    assert 0.6 < np.mean(spreads) / np.std(eers, ddof=1) < 1.6


def test_every_way_of_counting_the_same_pairs_gives_one_eer():
    people = fv.synthetic_people(60, samples=4, dimension=16, seed=1)
    vectors, codes = unit(people.vectors), people.person_codes()
    by_block = PairScores(codes, DistanceBins())
    by_block.add_block(np.arange(len(codes)), vectors @ vectors.T)
    eer = pair_scores(vectors, codes, min_groups=7).eer()
    assert eer > 0.01
    assert pair_scores(vectors, codes, quick=True).eer() == eer
    assert by_block.eer() == pytest.approx(eer, abs=1e-4)


def test_a_sample_of_people_keeps_its_bounds_and_favours_what_is_asked_for():
    codes = np.repeat(np.arange(100), 5)
    together = sample_people(codes, 90, rows_each=3)
    assert set(np.bincount(codes[together])) == {0, 3}
    assert (together % 5 < 3).all()
    assert (sample_people(codes, 90, rows_each=3, shuffle=True) % 5 >= 3).any()
    assert len(set(codes[sample_people(codes, 110, spread=True)])) == 100
    by_kind = sample_people(codes, 102, labelled=codes < 5)
    assert len(by_kind) == 100
    assert set(range(25)) <= set(by_kind)
