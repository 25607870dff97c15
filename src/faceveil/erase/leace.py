"""LEACE (Belrose et al., 2023): the least change after which no linear classifier beats chance."""

from dataclasses import dataclass
from typing import ClassVar

from faceveil.embeddings import Array, as_matrix
from faceveil.erase.shapes import check_shapes


@dataclass(frozen=True, eq=False, repr=False)
class Leace:
    """An oblique projection about `mean`, as the product of `encoder` (d, m) and `decoder` (m, d)."""

    name: ClassVar[str] = "leace"

    attributes: tuple[str, ...]
    mean: Array
    encoder: Array
    decoder: Array

    def __post_init__(self) -> None:
        check_shapes({"mean": (self.mean, "d"), "encoder": (self.encoder, "dm"), "decoder": (self.decoder, "md")})

    def apply(self, vectors: Array) -> Array:
        """(n, d) unit rows -> (n, d)."""
        return (as_matrix(vectors, len(self.mean)) - self.mean) @ self.encoder @ self.decoder + self.mean
