"""What every eraser offers. A new one writes `fit` and `apply`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from faceveil.embeddings import Array
from faceveil.erase.faces import LabelledFaces

EER_BUDGET = 0.01


class Eraser(ABC):
    """Subclass it with a frozen dataclass, whose fields the profile saves."""

    name: ClassVar[str]
    attributes: tuple[str, ...]

    @classmethod
    @abstractmethod
    def fit(cls, faces: LabelledFaces, eer_budget: float, seed: int) -> "Eraser":
        """The strongest eraser that raises the EER of held-out people by no more than `eer_budget`."""

    @abstractmethod
    def apply(self, vectors: Array) -> Array:
        """(n, d) unit rows -> (n, d), with NumPy alone and no label."""

    @classmethod
    def at_strengths(cls, faces: LabelledFaces, seed: int) -> Iterator[tuple[str, "Eraser"]]:
        """Fits from the weakest to the strongest, each with its caption, for the audit's curve of leakage and EER."""
        yield "", cls.fit(faces, EER_BUDGET, seed)

    def _check_shapes(self, **axes: str) -> None:
        """`axes` gives each array a letter for each of its axes. They must agree, since they may come from a file."""
        sizes: dict[str, int] = {}
        for name, letters in axes.items():
            shape = getattr(self, name).shape
            expected = tuple(sizes.setdefault(letter, size) for letter, size in zip(letters, shape, strict=False))
            if len(shape) != len(letters) or shape != expected:
                raise ValueError(f"the eraser's {name} has shape {shape}, which does not fit its other arrays")
