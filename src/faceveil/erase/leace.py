"""LEACE (Belrose et al., 2023): the least change after which no linear classifier beats chance."""

from dataclasses import dataclass
from typing import ClassVar

from faceveil.embeddings import Array, as_matrix
from faceveil.erase.base import Eraser
from faceveil.erase.components import single, whiten
from faceveil.erase.faces import LabelledFaces


@dataclass(frozen=True, eq=False, repr=False)
class Leace(Eraser):
    """An oblique projection about `mean`, as the product of `encoder` (d, m) and `decoder` (m, d)."""

    name: ClassVar[str] = "leace"

    attributes: tuple[str, ...]
    mean: Array
    encoder: Array
    decoder: Array

    def __post_init__(self) -> None:
        self._check_shapes(mean="d", encoder="dm", decoder="md")

    @classmethod
    def fit(cls, faces: LabelledFaces, eer_budget: float, seed: int) -> "Leace":
        """Whiten, project out the differences between class means, and unwhiten. There is no strength to choose."""
        space = whiten(faces)
        encoder, decoder = space.whiten @ space.silent, space.silent.T @ space.restore
        return cls(tuple(faces.labels), single(space.mean), single(encoder), single(decoder))

    def apply(self, vectors: Array) -> Array:
        return (as_matrix(vectors, len(self.mean)) - self.mean) @ self.encoder @ self.decoder + self.mean
