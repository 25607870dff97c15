"""The people that an eraser learns from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from faceveil.embeddings import Array, Embeddings, unit
from faceveil.erase.labels import AGE_BANDS, Labels, attribute_names, large_classes, read_labels
from faceveil.errors import CalibrationError, DimensionError

MIN_REPEATED_PEOPLE = 40  # fewer give no usable EER on the part that is held out

_MAX_ROWS = 40_000
_MAX_ROWS_EACH = 10


@dataclass(frozen=True, eq=False, repr=False)
class LabelledFaces:
    """vectors: (n, d) unit rows. persons: (n,) codes from 0."""

    vectors: Array
    persons: Array
    labels: dict[str, Labels]

    @property
    def people(self) -> int:
        return int(self.persons.max(initial=-1)) + 1

    @property
    def repeated_people(self) -> int:
        return int((np.bincount(self.persons) > 1).sum())

    @cached_property
    def weights(self) -> Array:
        """(n,), summing to one. Each person counts once, so that nobody's many photos dominate a stored mean."""
        return 1 / (np.bincount(self.persons)[self.persons] * self.people)

    def take(self, rows: Array) -> "LabelledFaces":
        persons = np.unique(self.persons[rows], return_inverse=True)[1]
        labels = {name: column.take(rows) for name, column in self.labels.items()}
        return LabelledFaces(self.vectors[rows], persons, labels)

    def folds(self, count: int, seed: int) -> Array:
        """(n,) fold numbers, by person, with the people who have several rows spread evenly."""
        shuffled = np.random.default_rng(seed).permutation(self.people)
        ranked = shuffled[np.argsort(np.bincount(self.persons)[shuffled] > 1, kind="stable")]
        return np.argsort(ranked)[self.persons] % count

    def at_most(self, rows: int, *, rows_each: int, seed: int) -> "LabelledFaces":
        """A bounded sample of whole people. Those with labels, and those with several rows, are taken in turn."""
        from faceveil.metrics.sampling import sample_people  # here, so that applying an eraser does not load it

        known = sum((labels.known for labels in self.labels.values()), np.zeros(len(self.persons)))
        picked = sample_people(self.persons, rows, seed=seed, rows_each=rows_each, shuffle=True, labelled=known > 0)
        return self.take(np.sort(picked))

    def require_people(self, share: float = 1.0) -> None:
        """Refuses a fit on `share` of these people if they would not outnumber the dimensions."""
        dimension = self.vectors.shape[1]
        if self.people < (needed := int(np.ceil((dimension + 1) / share))):
            raise CalibrationError(
                f"Erasing attributes from vectors of dimension {dimension} needs at least {needed:,} people, and "
                f"there are {self.people:,}. A fit on fewer would put their faces in the profile. "
                "Add people, or give a larger labelled set as the attribute data."
            )


def gather(
    people: Embeddings,
    attributes: str | Sequence[str],
    calibration: Embeddings | None = None,
    age_bands: Sequence[float] = AGE_BANDS,
    seed: int = 0,
) -> LabelledFaces:
    """`people` with their labels. If too few have several rows, `calibration` joins them, as other people."""
    names = attribute_names(people, attributes)
    faces = LabelledFaces(unit(people.vectors), people.person_codes(), {})
    faces.require_people()
    columns = {name: people.attributes[name] for name in names}

    if calibration is not None and faces.repeated_people < MIN_REPEATED_PEOPLE:
        if calibration.dimension != people.dimension:
            raise DimensionError(
                f"The attribute data has dimension {people.dimension} and the calibration data "
                f"{calibration.dimension}. Embed both with one model."
            )
        vectors = np.concatenate([faces.vectors, unit(calibration.vectors)])
        faces = LabelledFaces(vectors, np.concatenate([faces.persons, faces.people + calibration.person_codes()]), {})
        columns = {name: np.pad(column, (0, len(calibration)), constant_values="") for name, column in columns.items()}

    labels = {name: read_labels(name, column, age_bands) for name, column in columns.items()}
    rows = max(_MAX_ROWS, 2 * _MAX_ROWS_EACH * people.dimension)
    sample = LabelledFaces(faces.vectors, faces.persons, labels).at_most(rows, rows_each=_MAX_ROWS_EACH, seed=seed)
    labels = {name: large_classes(name, drawn, sample.persons) for name, drawn in sample.labels.items()}
    return LabelledFaces(sample.vectors, sample.persons, labels)
