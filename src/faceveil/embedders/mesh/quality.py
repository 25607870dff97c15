"""Whether a fit shows a face, and whether enough of it to embed."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from faceveil.embedders.mesh import chart
from faceveil.embedders.mesh.alignment import Fit
from faceveil.embedders.mesh.reference import Reference
from faceveil.embedders.mesh.surface import lengths
from faceveil.embeddings import Array

# Limits on `doubt`. Real faces score under 0.5; the best fits to skulls, ears, shoulders and lumpy blobs over 5.
SURELY_A_FACE, NOT_A_FACE = 0.8, 3.5

_LEAST_EVIDENCE = 0.3  # with less of a face than this, nothing can be said about what is wrong with it
_LEAST_RELIEF = 0.2  # a dome with a bump for a nose has under 0.17, and nearly every face over 0.4
_LEAST_HOLLOWS = 0.25  # a convex body has none, a lumpy ball under 0.15, and nearly every face over 0.4
_HOLLOW_PIXELS = 5
_LEAST_SKIN, _LEAST_NOSE, _LEAST_SIDE = 0.75, 0.5, 0.6  # shares of the nodes
_LOPSIDED = 0.2
_NOSE_RADIUS = 28.0
_MOST_RESIDUAL = 1.4  # the median, in spreads
_MOST_ODDNESS = 2.6


def doubt(fit: Fit, reference: Reference) -> float:
    """Near zero for a face. Distance alone cannot tell: the modes also bend closely around a skull or a shoulder.

    So this multiplies three signs: relief around the nose and eyes that is unlike the average face's, finer relief
    that the modes cannot follow, and the oddness of the face that they make.

    On a thing with no face, the search ends wherever rounding takes it, so every pose of it has to score high.
    """
    evidence = float(fit.skin.mean())
    if evidence < _LEAST_EVIDENCE or _relief_beside_the_nose(fit, reference) < _LEAST_RELIEF:
        return math.inf
    if _hollows(fit, reference) < _LEAST_HOLLOWS:
        return math.inf

    def unlikeness(other: Array, pixels: float, weights: Array) -> float:
        own, theirs = (_relief(face, fit.skin, pixels, reference) * weights for face in (fit.depths, other))
        return 1 - float(own @ theirs) / max(float(lengths(own) * lengths(theirs)), 1e-6)

    x, y, _ = reference.points.T
    nose_and_eyes = (np.abs(x) < 45) & (y > -15) & (y < 60)
    coarse = unlikeness(reference.mean, 6.0, nose_and_eyes)
    fine = unlikeness(fit.depths - fit.residuals, 4.0, 1 / reference.spread)
    # The modes can follow a small enough patch of anything, so a part of a face has to be that much more convincing.
    scarcity = max(_LEAST_SKIN / evidence, 1) ** 3
    return 100 * coarse * fine * fit.oddness * scarcity


def fault(fit: Fit, reference: Reference) -> str | None:
    """Why a face must not be embedded."""
    left = reference.points[:, 0] < 0
    less, more = sorted([fit.seen[left].mean(), fit.seen[~left].mean()])
    if less < _LEAST_SIDE and more > less + _LOPSIDED:
        return f"it is a profile view: one side of the face is only {less:.0%} there. Scan the face from the front."
    if fit.skin.mean() < _LEAST_SKIN:
        return (
            f"only {fit.skin.mean():.0%} of the face is there, and {_LEAST_SKIN:.0%} is needed. "
            "Scan it from the front, from forehead to chin, with nothing covering it."
        )
    if fit.skin[lengths(reference.points) < _NOSE_RADIUS].mean() < _LEAST_NOSE:
        return "the nose is missing or covered. Scan the whole face again."
    if np.median(np.abs(fit.residuals / reference.spread)[fit.seen]) > _MOST_RESIDUAL or fit.oddness > _MOST_ODDNESS:
        return (
            "it is a poor fit to the reference face, so it is distorted, very noisy or wrongly scaled. "
            "Check its units, or scan again."
        )
    return None


def _relief_beside_the_nose(fit: Fit, reference: Reference) -> float:
    """How much of the average face's eye sockets, brows and lips the scan has."""
    x, y = np.abs(reference.points[:, 0]), reference.points[:, 1]
    region = (x < 46) & (y > -46) & (y < 60) & ((x > 26) | (y < -25) | (y > 35))
    own, usual = (_relief(face, fit.skin, 4.0, reference)[region] for face in (fit.depths, reference.mean))
    return float(own @ usual) / max(float(usual @ usual), 1e-6)


def _hollows(fit: Fit, reference: Reference) -> float:
    """How far the scan curves inwards where the average face does, as a share of that.

    Relief cannot tell: it is measured against a dome, beside which the flat side of a box looks like an eye socket.
    """
    own, usual = (_sags(face, fit.skin, reference) for face in (fit.depths, reference.mean))
    hollow = usual > 0
    return float(own[hollow] @ usual[hollow]) / max(float(usual[hollow] @ usual[hollow]), 1e-18)


def _sags(depths: Array, seen: Array, reference: Reference) -> Array:
    """(4, rows, columns) how far each pixel lies behind a chord across it, in four directions; NaN where unseen."""
    image, step = np.full(chart.SHAPE, np.nan, np.float32), _HOLLOW_PIXELS
    image[reference.mask] = np.where(seen, chart.nearness(depths), np.nan)
    around = sliding_window_view(np.pad(image, step, constant_values=np.nan), chart.SHAPE)[::step, ::step]
    ends = around.reshape(9, *chart.SHAPE)  # the eight neighbours and the pixel; opposite ones are at n and 8 - n
    return (ends[:4] + ends[:4:-1]) / 2 - image


def _relief(depths: Array, seen: Array, pixels: float, reference: Reference) -> Array:
    """(nodes,) the features between two pixels and `pixels` in size."""
    sharp, soft = (reference.blur(depths - reference.dome, seen, size, damping=1e-6) for size in (2.0, pixels))
    return seen * (sharp - soft)
