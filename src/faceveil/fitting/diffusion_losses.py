"""The losses that train the diffusion: Eq. 4 to 8 of GFT-GCN, in NumPy or JAX."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from faceveil.embeddings import Array


@dataclass(frozen=True)
class LossWeights:
    """The paper's coefficients, at the values of its authors' code. Zero takes a term out."""

    lambda_imp: float = 7.0
    lambda_diff: float = 1.0
    beta_imp: float = 6.0
    beta_other: float = 2.0
    lambda_u: float = 0.5
    lambda_d: float = 0.3
    margin: float = 0.1


class Losses(NamedTuple):
    discriminability: Any  # Eq. 4
    contrastive: Any  # Eq. 5
    unlinkability: Any  # Eq. 6
    diversity: Any  # Eq. 7
    total: Any  # Eq. 8


def diffusion_losses(
    originals: Array, templates: Array, codes: Array, weights: LossWeights, baseline: float = 0.0, xp: ModuleType = np
) -> Losses:
    """The losses of (n, d) vectors of the people `codes`, given their (2, n, k) templates under two keys.

    Same-key cosines are measured from `baseline`, the mean cosine of two strangers. With zero, this is the paper.
    """

    def directions(rows: Array) -> Array:
        return rows / xp.linalg.norm(rows, axis=-1, keepdims=True)

    def mean(values: Array, mask: Array) -> Any:
        return xp.mean(values * mask) / xp.mean(mask)

    originals, templates = directions(originals), directions(templates)
    before = (originals @ originals.T - baseline) / (1 - baseline)
    same_key = (templates @ templates.swapaxes(1, 2) - baseline) / (1 - baseline)
    two_keys = templates[0] @ templates[1].T
    same_person = codes[:, None] == codes
    genuine, impostor = same_person & ~xp.eye(len(codes), dtype=bool), ~same_person

    discriminability = (
        mean((before - same_key) ** 2, genuine)
        + weights.lambda_imp * mean(same_key**2, impostor)
        + weights.lambda_diff * mean(two_keys**2, same_person)
    )
    contrastive = (
        mean(1 - same_key, genuine)
        + weights.beta_imp * mean(xp.maximum(same_key - weights.margin, 0), impostor)
        + weights.beta_other * xp.mean(xp.maximum(two_keys - weights.margin, 0))
    )
    unlinkability = mean(xp.abs(two_keys), same_person)
    diversity = xp.mean(xp.abs(xp.diagonal(two_keys)))
    total = discriminability + contrastive + weights.lambda_u * unlinkability + weights.lambda_d * diversity
    return Losses(discriminability, contrastive, unlinkability, diversity, total)
