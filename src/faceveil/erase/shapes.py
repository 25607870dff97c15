"""The check that an eraser's arrays fit together, since they may come from a file."""

from faceveil.embeddings import Array


def check_shapes(arrays: dict[str, tuple[Array, str]]) -> dict[str, int]:
    """`arrays` maps a name to an array and a letter for each of its axes. Returns the size of each letter."""
    sizes: dict[str, int] = {}
    for name, (array, letters) in arrays.items():
        expected = tuple(sizes.setdefault(letter, size) for letter, size in zip(letters, array.shape, strict=False))
        if array.ndim != len(letters) or array.shape != expected:
            raise ValueError(f"the eraser's {name} has shape {array.shape}, which does not fit its other arrays")
    return sizes
