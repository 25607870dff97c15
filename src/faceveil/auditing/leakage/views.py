"""The forms in which an attacker feeds vectors to a classifier. None needs a label."""

import numpy as np

from faceveil.embeddings import Array
from faceveil.erase.components import principal_axes, single

_RAW_VARIANCE = 0.999
_FAINTEST_SHARE = 2e-3  # of the largest variance; whitening fainter directions buries the signal in noise


def views(vectors: Array) -> dict[str, Array]:
    """Raw; whitened in the leading directions; and whitened in all, which finds what was only turned down."""
    centred = vectors - vectors.mean(axis=0)
    variances, axes = principal_axes(centred, np.full(len(vectors), 1 / len(vectors)))
    if not len(variances):
        return {"raw": single(centred), "whitened": single(centred)}
    white = single(centred @ single(axes / np.sqrt(variances)))
    leading = int((variances > _FAINTEST_SHARE * variances[0]).sum())
    # Turning the axes changes nothing for a classifier of distances or dot products, and lets empty ones go.
    filled = np.searchsorted(np.cumsum(variances), _RAW_VARIANCE * variances.sum()) + 1
    raw = white[:, :filled] * np.sqrt(variances[:filled] * leading / variances.sum())
    found = {"raw": single(raw), "whitened": single(white[:, :leading])}
    return found | ({"fully whitened": white} if leading < len(variances) else {})
