"""Made-up people whose vectors behave like real embeddings: low-rank, off-centre, and shaped by attributes."""

import numpy as np

from faceveil.embeddings import Embeddings
from faceveil.errors import InputError

_RANK = 72
_OFF_CENTRE = 0.7
_SAMPLE_NOISE = 0.65
_FLOOR_NOISE = 0.02
# Each attribute's classes with their shares, and how far it moves a face.
_ATTRIBUTES = {
    "sex": ({"female": 0.45, "male": 0.55}, 0.28),
    "age": ({"young": 0.3, "middle": 0.45, "old": 0.25}, 0.2),
    "ethnicity": ({"group a": 0.5, "group b": 0.3, "group c": 0.2}, 0.26),
}


def synthetic_people(count: int = 600, samples: int = 4, dimension: int = 128, seed: int = 0) -> Embeddings:
    """`samples` rows for each of `count` people. Each seed gives other people, as seen by one and the same model."""
    if min(count, samples, dimension) < 1:
        raise InputError("Synthetic people need a count, samples and a dimension of at least 1.")
    model, draw = np.random.default_rng([dimension, 0]), np.random.default_rng([seed, 1])
    rank = min(_RANK, dimension)
    basis = np.linalg.qr(model.normal(size=(dimension, rank)))[0].T.astype(np.float32)
    spread = 1 / np.sqrt(np.arange(rank) + 12)
    spread /= np.linalg.norm(spread)

    identities = draw.normal(size=(count, rank)) * spread
    labels = {}
    for name, (shares, strength) in _ATTRIBUTES.items():
        classes = draw.choice(len(shares), count, p=list(shares.values()))
        identities += strength * (model.normal(size=(len(shares), rank)) * spread)[classes]
        labels[name] = np.array(list(shares))[classes].repeat(samples)

    rows = count * samples
    quality = draw.lognormal(0, 0.3, (rows, 1))
    latent = identities.repeat(samples, axis=0) + _SAMPLE_NOISE * quality * spread * draw.normal(size=(rows, rank))
    vectors = draw.standard_normal((rows, dimension), np.float32)
    vectors *= _FLOOR_NOISE / np.sqrt(dimension)
    vectors += latent.astype(np.float32) @ basis
    vectors += (_OFF_CENTRE * model.normal(size=dimension) / np.sqrt(dimension)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    subjects = np.array([f"synthetic-{seed}-{number:05d}" for number in range(count)]).repeat(samples)
    return Embeddings(vectors, subjects, labels)
