"""Whether to remove the mean: it helps some models and hurts others, so held-out people decide."""

from dataclasses import replace

import numpy as np

from faceveil.embeddings import Array, Embeddings, unit
from faceveil.errors import CalibrationError
from faceveil.fitting.thresholds import lowest_fmr, trial_keys
from faceveil.metrics.pairs import pair_scores
from faceveil.metrics.sampling import sample_people
from faceveil.profile import Profile

MIN_PEOPLE = 100  # a mean of fewer would tell too much about each

_MIN_REPEATED_PEOPLE = 20
_TRIAL_ROWS = 8_000


def choose_mean(profile: Profile, people: Embeddings, center: bool | None, fmr: float, seed: int) -> Array | None:
    """The mean for `profile` to remove, if any. `center` forces the choice."""
    samples = np.bincount(people.person_codes())
    if center and len(samples) < MIN_PEOPLE:
        raise CalibrationError(f"Removing the mean needs {MIN_PEOPLE} people, found {len(samples)}. Leave it off.")
    if center is None:
        testable = len(samples) >= MIN_PEOPLE and np.sum(samples > 1) >= _MIN_REPEATED_PEOPLE
        center = bool(testable) and _helps(profile, people, fmr, seed)
    return _mean(profile, people) if center else None


def _helps(profile: Profile, people: Embeddings, fmr: float, seed: int) -> bool:
    """True if both the EER and the TMR improve, with each half judged under the other half's mean."""
    halves = people.take(sample_people(people.person_codes(), _TRIAL_ROWS, seed=seed)).split(seed=seed)
    key, gains = trial_keys(1, seed)[0], np.zeros(2)
    for known, unseen in (halves, halves[::-1]):
        for sign, mean in ((-1, None), (1, _mean(profile, known))):
            scores = pair_scores(unit(replace(profile, mean=mean).transform(unseen, key)), unseen.person_codes())
            if scores.genuine.any() and scores.impostor.any():
                gains += sign * np.array([-scores.eer(), scores.tmr_at_fmr(max(fmr, lowest_fmr(scores.people)))])
    return bool((gains >= 0).all() and gains.any())


def _mean(profile: Profile, people: Embeddings) -> Array:
    """Each person counts once, so that nobody with many samples shows through."""
    codes = people.person_codes()
    weights = (1 / np.bincount(codes)[codes] / (codes.max() + 1)).astype(np.float32)
    rows = unit(people.vectors)
    return weights @ (rows if profile.eraser is None else profile.eraser.apply(rows))
