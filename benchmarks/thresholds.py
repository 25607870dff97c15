"""Whether thresholds hold on unseen people: python -m benchmarks.thresholds PEOPLE.npz ..."""

import sys

import numpy as np

import faceveil as fv
from faceveil.embeddings import group_sums, unit
from faceveil.fitting.thresholds import trial_keys
from faceveil.metrics.pairs import pair_scores

SPLITS = 10
KEYS = 100


def scores(vectors, people):
    return pair_scores(unit(vectors), people.person_codes())


def several_samples(profile, people):
    """The FMR of templates from five samples: as scored here, and as a plain cosine with their mean."""
    codes, prepared = people.person_codes(), profile.prepare(people)
    owners = np.flatnonzero(np.bincount(codes) >= 5)
    rows = np.concatenate([np.flatnonzero(codes == owner)[:5] for owner in owners])
    means, strangers = group_sums(prepared[rows], np.arange(len(rows)) // 5) / 5, owners[:, None] != codes
    return [np.mean((templates @ prepared.T)[strangers] >= profile.threshold) for templates in (means, unit(means))]


def report(people):
    figures = []
    for seed in range(SPLITS):
        known, unseen = people.split(seed=seed)
        profile = fv.fit(known)
        raw, ours = scores(unseen.vectors, unseen), scores(profile.protect(unseen, fv.Key.generate()), unseen)
        accuracy = [raw.eer(), ours.eer(), raw.tmr_at_fmr(1e-3), ours.tmr_at_fmr(1e-3)]
        figures.append([*accuracy, ours.fmr_at(profile.threshold), *several_samples(profile, unseen)])
    names = ("EER, unprotected", "EER", "TMR, unprotected", "TMR", "FMR", "FMR, five samples", "FMR, their plain mean")
    for name, values in zip(names, np.transpose(figures), strict=True):
        print(f"  {name}: mean {values.mean():.3%}, from {values.min():.3%} to {values.max():.3%}")

    known, unseen = people.split()
    for overlap in (2, 4):
        profile = fv.fit(known, fv.PolyProtect(overlap=overlap))
        trials = (scores(profile.transform(unseen, key), unseen) for key in trial_keys(KEYS, seed=1))
        fmr, tmr = np.transpose(
            [(trial.fmr_at(profile.threshold), trial.tmr_at(profile.threshold)) for trial in trials]
        )
        print(
            f"  PolyProtect, overlap {overlap}: FMR {fmr.mean():.3%}, worst key {fmr.max():.3%}; TMR {tmr.mean():.1%}"
        )


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(path)
        report(fv.read(path))
