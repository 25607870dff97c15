"""Identification: one sample of each person is enrolled, and their others search for it."""

import numpy as np

from faceveil.auditing.attacks.search import directions
from faceveil.auditing.cohort import Sample
from faceveil.auditing.estimates import Section, rate, supports, unsupported
from faceveil.auditing.pipelines import Pipeline
from faceveil.metrics.identification import Searches, search

RANKS = (1, 3, 10)
FPIRS = (0.01, 0.1)

_MAX_GALLERY = 10_000
_MAX_PROBES = 6_000
_KEYS = 5


def identification_figures(pipeline: Pipeline, sample: Sample, seed: int) -> Section | None:
    """Rank and open-set rates with probe and gallery under one key. None where too few people have two samples."""
    rng = np.random.default_rng([seed, 4])
    people = rng.permutation(sample.count)[:_MAX_GALLERY]
    gallery = sample.pick(people, 1, rng)[:, 0]
    place = np.full(sample.count, -1)
    place[people] = np.arange(len(people))
    probes = rng.permutation(np.setdiff1d(np.flatnonzero(place[sample.codes] >= 0), gallery))[:_MAX_PROBES]
    codes = sample.codes[probes]
    if len(np.unique(codes)) < _KEYS:
        return None

    parts = []
    for rows in np.array_split(probes, _KEYS):
        protect = pipeline.under_new_key(rng)
        templates = directions(protect(sample.vectors[rows])), directions(protect(sample.vectors[gallery]))
        parts.append(search(probes=templates[0], gallery=templates[1], mates=place[sample.codes[rows]]))
    searches = Searches.joined(parts)

    def open_set(fpir: float) -> Section:
        if not supports(fpir, len(probes)):
            return unsupported("rate")
        return rate("rate", searches.found(searches.threshold_at_fpir(fpir)), codes)

    return {
        "gallery": len(gallery),
        "probes": len(probes),
        "rank": {
            str(rank): rate("rate", searches.rank <= rank, codes) if rank < len(gallery) else unsupported("rate")
            for rank in RANKS
        },
        "open_set": {str(fpir): open_set(fpir) for fpir in FPIRS},
    }
