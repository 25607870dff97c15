import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import faceveil as fv
from faceveil.embeddings import unit
from faceveil.erase.multi_ive import PUBLISHED_FOREST, Forest, Ranking
from faceveil.errors import CalibrationError, InputError
from faceveil.metrics.pairs import pair_scores


@pytest.fixture(scope="module")
def planted():
    """Attribute a lies in feature 3 and less so in 4; b in 7 and less so in 8."""
    random = np.random.default_rng(0)
    a, b = random.integers(2, size=(2, 600))
    vectors = random.normal(size=(600, 16))
    vectors[:, [3, 4]] += np.outer(a - 0.5, [4, 2])
    vectors[:, [7, 8]] += np.outer(b - 0.5, [4, 2])
    return fv.Embeddings(vectors, None, {"a": a, "b": b})


@pytest.mark.parametrize("forest", ["fast", "published"])
def test_variant_a_takes_the_attributes_in_turn(planted, forest):
    assert fv.multi_ive(planted, ["b", "a"], domain="original", iterations=2, forest=forest).order.tolist() == [
        7,
        3,
        8,
        4,
    ]


@pytest.mark.parametrize("variant", ["B", "C"])
def test_variants_b_and_c_find_the_strongest_of_both_first(planted, variant):
    order = fv.multi_ive(planted, ["a", "b"], variant=variant, domain="original", iterations=2).order
    assert (set(order[:2]), set(order[2:])) == ({3, 7}, {4, 8})


def test_one_attribute_is_the_original_ive(planted):
    assert fv.multi_ive(planted, "a", domain="original", iterations=1, step=2).order.tolist() == [3, 4]


def test_baselines_ignore_the_labels(planted):
    assert fv.multi_ive(planted, "a", variant="first", iterations=3, locked=2).order.tolist() == [2, 3, 4]
    orders = [
        fv.multi_ive(planted, name, variant="random", iterations=9, seed=seed).order.tolist()
        for name, seed in [("a", 0), ("b", 0), ("a", 1)]
    ]
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize("domain", ["original", "pca", "ica"])
def test_each_domain_returns_to_the_original_less_what_was_eliminated(planted, domain, guessed):
    rows, labels = unit(planted.vectors), planted.attributes["a"]
    eraser = fv.multi_ive(planted, ["a", "b"], domain=domain, iterations=3)
    np.testing.assert_allclose(eraser.stop_at(0).apply(rows), rows, atol=1e-5)
    before, after = (eraser.stop_at(0).components(x) for x in (rows, eraser.apply(rows)))
    before[:, eraser.order] = 0
    np.testing.assert_allclose(after, before, atol=1e-4)
    assert guessed(rows, labels) > 0.95
    assert guessed(eraser.apply(rows), labels) < 0.65


@pytest.mark.parametrize("variant", ["A", "B", "C", "random", "first"])
def test_locked_components_stay_and_iterations_are_capped(planted, variant):
    order = fv.multi_ive(planted, ["a", "b"], variant=variant, iterations=170, locked=4).order
    assert sorted(order) == list(range(4, 16))


@pytest.mark.parametrize("domain", ["pca", "ica"])
def test_rank_deficient_data_keeps_two_real_components(planted, domain):
    wide = fv.Embeddings(planted.vectors @ np.random.default_rng(0).normal(size=(16, 40)), None, planted.attributes)
    eraser = fv.multi_ive(wide, ["a", "b"], domain=domain, iterations=170)
    assert len(eraser.order) == 14
    assert np.linalg.matrix_rank(eraser.apply(unit(wide.vectors)) - eraser.mean, tol=1e-3) == 2


def test_stopping_later_equals_having_stopped_then(planted):
    long, short = (fv.multi_ive(planted, ["a", "b"], iterations=count) for count in (5, 2))
    np.testing.assert_array_equal(long.stop_at(2).apply(unit(planted.vectors)), short.apply(unit(planted.vectors)))
    with pytest.raises(InputError, match="has 5 iterations"):
        long.stop_at(6)


def test_by_default_the_whole_order_is_kept_and_the_budget_says_where_to_stop(crowd, strangers):
    tight, loose = (fv.multi_ive(crowd, ["sex"], eer_budget=budget) for budget in (0.01, 0.06))
    assert len(tight.order) == 22
    assert 1 <= tight.iterations < loose.iterations < 22
    rows, persons = unit(strangers.vectors), strangers.person_codes()
    erased = unit(loose.apply(rows) - loose.mean)
    assert 0.02 < pair_scores(erased, persons).eer() - pair_scores(rows, persons).eer() < 0.08


def test_the_published_forest_ranks_as_scikit_learns_does(planted):
    rows, codes = planted.vectors, planted.attributes["a"].astype(int)
    ours = Ranking(rows, codes, PUBLISHED_FOREST, np.random.default_rng(0)).importance(np.arange(16))
    theirs = RandomForestClassifier(100, random_state=0).fit(rows, codes).feature_importances_
    np.testing.assert_allclose(ours, theirs, atol=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "D"}, "no variant"),
        ({"domain": "lda"}, "no domain"),
        ({"forest": "big"}, "no forest"),
        ({"iterations": -1}, "iterations must"),
        ({"iterations": 1.5}, "iterations must"),
        ({"locked": 2, "domain": "ica"}, "Only principal"),
        ({"locked": 15}, "Lock fewer"),
        ({"step": 3}, "multiple"),
        ({"eer_budget": 0.01}, "not both"),
        ({"iterations": None}, "two or more samples"),
    ],
)
def test_bad_options_are_named(planted, options, message):
    with pytest.raises(InputError, match=message):
        fv.multi_ive(planted, ["a", "b"], **{"iterations": 2, **options})


def test_a_forest_regrows_at_most_all_its_trees():
    with pytest.raises(InputError, match="regrown"):
        Forest(trees=5, regrown=6)


def test_variant_b_needs_people_with_every_label(planted):
    first = np.arange(600) < 300
    apart = {"a": np.where(first, planted.attributes["a"], ""), "b": np.where(first, "", planted.attributes["b"])}
    with pytest.raises(CalibrationError, match="every label"):
        fv.multi_ive(fv.Embeddings(planted.vectors, None, apart), ["a", "b"], variant="B", iterations=1)
