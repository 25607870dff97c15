"""Setting the threshold for a wanted false match rate, with everyone under one key."""

from dataclasses import replace

import numpy as np

from faceveil.embeddings import Array, Embeddings, unit
from faceveil.errors import CalibrationError, InputError
from faceveil.keys.expansion import expand, scheme_seeds
from faceveil.metrics.pairs import PairScores, pair_scores
from faceveil.metrics.sampling import sample_people
from faceveil.profile import Profile
from faceveil.profile.calibration import Calibration

DEFAULT_FMR = 1e-3
MAX_FMR = 0.1

_FALSE_MATCHES_NEEDED = 16  # pairs of people expected above the threshold; fewer cannot pin a rate within 1.5x
_TOLERANCE = 1.5
_STANDARD_ERRORS, _ERROR_GROUPS = 3.0, 32
_RATES_A_DECADE = 20
_MAX_ROWS = 60_000  # enough people to calibrate the search of a million
_KEYS_MEASURED, _SCREENING_ROWS = 3, 1_500
_MIN_GROUP_PEOPLE, _GROUP_ROWS, _MAX_CLASSES = 20, 3_000, 30


def lowest_fmr(people: int) -> float:
    """The lowest false match rate that so many people can calibrate."""
    return _FALSE_MATCHES_NEEDED / max(people * (people - 1) / 2, 1)


def check_fmr(fmr: float) -> float:
    if not isinstance(fmr, int | float | np.floating) or not 0 < fmr <= MAX_FMR:
        raise InputError(f"The FMR must be a fraction above 0 and at most {MAX_FMR}, found {fmr}. For 0.1% give 0.001.")
    return float(fmr)


def check_enough_people(count: int, fmr: float) -> None:
    if (lowest := lowest_fmr(count)) <= fmr:
        return
    needed = int(np.ceil(np.sqrt(2 * _FALSE_MATCHES_NEEDED / fmr) + 0.51))
    supported = (
        f"they support {1.05 * lowest:.2g} or more (--fmr)" if 1.1 * lowest <= MAX_FMR else "they support no rate"
    )
    raise CalibrationError(
        f"{count:,} people are too few to calibrate an FMR of {fmr:g}; {supported}. Give at least {needed:,} people, "
        "or the threshold that you use today (--threshold and --metric)."
    )


def measure(profile: Profile, people: Embeddings, fmr: float, *, threshold: float | None, seed: int) -> Calibration:
    """The calibration of `profile` on labelled people, at `threshold` if given and otherwise at `fmr`."""
    people = _at_most(people, _MAX_ROWS if profile.scheme.is_identity else _MAX_ROWS // 2, seed)
    codes = people.person_codes()
    keys = _unlucky_keys(profile, people, fmr, seed)
    scores = [
        pair_scores(_mapped(profile, people, key), codes, max_rows=len(people), min_groups=_ERROR_GROUPS, seed=seed)
        for key in keys
    ]

    count = scores[0].people
    rates = np.logspace(-1, -12, 11 * _RATES_A_DECADE + 1)
    rates = np.unique(np.append(rates, [fmr, lowest_fmr(count)]))[::-1]
    rates = rates[(rates >= lowest_fmr(count)) & (rates <= MAX_FMR)]
    thresholds = np.max([_safe_thresholds(key_scores, rates) for key_scores in scores], axis=0)
    table = Calibration(0.0, people=count, rates=rates[thresholds < 1], thresholds=thresholds[thresholds < 1])

    rate: float | None = fmr
    if threshold is not None:
        measured = max(key_scores.fmr_at(threshold) for key_scores in scores)
        rate = measured if measured >= lowest_fmr(count) / 4 else None  # a false match or two is no rate
    elif (threshold := table.threshold_for(fmr)) is None:
        check_enough_people(count, fmr)
        raise CalibrationError(
            f"No threshold keeps the FMR to {fmr:g}: too many rows with different ids hold the same face. "
            "Remove the duplicates, or check that the id column names people."
        )
    tmr = scores[0].tmr_at(threshold) if scores[0].genuine.any() else None
    group, group_fmr = _worst_group(_mapped(profile, people, keys[0]), people, threshold)
    return replace(table, threshold=threshold, fmr=rate, tmr=tmr, worst_group=group, worst_group_fmr=group_fmr)


def looked_up(calibration: Calibration, fmr: float) -> Calibration:
    """`calibration` at another of the rates that it measured."""
    if (threshold := calibration.threshold_for(fmr)) is None:
        reach = f"down to {1.05 * calibration.rates[-1]:.2g}" if len(calibration.rates) else "for no rate"
        raise CalibrationError(
            f"The profile cannot give an FMR of {fmr:g}: it holds thresholds {reach}. Give a table of labelled people."
        )
    return calibration.moved(threshold, fmr)


def trial_keys(count: int, seed: int) -> Array:
    """(count, 1, 32): keys for measuring, which the seed repeats."""
    material = np.frombuffer(str(seed).encode(), np.uint8)[None]
    return expand(material, b"trial keys", 32 * count).reshape(count, 1, 32)


def _safe_thresholds(scores: PairScores, rates: Array) -> Array:
    """For each rate, the lowest threshold that meets it here and stays within tolerance on other people."""
    measured = scores.fmr_curve()
    bound = np.maximum(measured, (measured + _STANDARD_ERRORS * scores.fmr_standard_error()) / _TOLERANCE)
    rising = np.maximum.accumulate(bound[::-1])
    return scores.edges[::-1][rising.searchsorted(rates, side="right") - 1]


def _unlucky_keys(profile: Profile, people: Embeddings, fmr: float, seed: int) -> Array:
    """The keys under which strangers look most alike. The threshold must hold for whoever draws one."""
    keys = trial_keys(profile.scheme.keys_to_screen, seed)
    if len(keys) <= _KEYS_MEASURED:
        return keys
    sample = _at_most(people, _SCREENING_ROWS, seed)
    codes = sample.person_codes()
    strangers = codes[:, None] < codes
    tail = max(int(fmr * strangers.sum()), min(200, int(strangers.sum())), 1)
    prepared = profile.prepare(sample)

    def tail_mean(key: Array) -> float:
        mapped = unit(profile.scheme.apply(prepared, scheme_seeds(key)))
        return float(np.partition((mapped @ mapped.T)[strangers], -tail)[-tail:].mean())

    return keys[np.argsort([-tail_mean(key) for key in keys])[:_KEYS_MEASURED]]


def _mapped(profile: Profile, people: Embeddings, key: Array) -> Array:
    # The rotation changes no score, so it is left out.
    return unit(profile.transform(people, key))


def _at_most(people: Embeddings, max_rows: int, seed: int) -> Embeddings:
    if len(people) <= max_rows:
        return people
    return people.take(sample_people(people.person_codes(), max_rows, seed=seed, spread=True))


def _worst_group(vectors: Array, people: Embeddings, threshold: float) -> tuple[str | None, float | None]:
    """The labelled group within which strangers match most often, and that rate."""
    codes, rates = people.person_codes(), {}
    for attribute, labels in people.attributes.items():
        classes = np.unique(labels[labels != ""])
        for label in classes if len(classes) <= _MAX_CLASSES else ():
            member = labels == label
            if len(np.unique(codes[member])) >= _MIN_GROUP_PEOPLE:
                scores = pair_scores(vectors[member], codes[member], max_rows=_GROUP_ROWS)
                rates[f"{attribute} = {label}"] = scores.fmr_at(threshold)
    return max(rates.items(), key=lambda item: item[1], default=(None, None))
