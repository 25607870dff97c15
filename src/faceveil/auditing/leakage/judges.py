"""The people on whom attributes are attacked."""

from collections.abc import Sequence

from faceveil.embeddings import Array, Embeddings
from faceveil.erase.faces import LabelledFaces
from faceveil.erase.labels import MAX_CLASSES, MIN_CLASS_PEOPLE, Labels, large_classes, read_labels
from faceveil.errors import CalibrationError

_MAX_ROWS = 4000
_MAX_ROWS_EACH = 4
_MAX_ATTRIBUTES = 6


def pick_judges(
    vectors: Array,
    people: Embeddings,
    names: Sequence[str],
    seed: int,
    always: Sequence[str] = (),
    rows: int = _MAX_ROWS,
) -> tuple[LabelledFaces, dict[str, str]]:
    """A bounded sample with the attributes that can be attacked, and why the others cannot."""
    labels = {name: read_labels(name, people.attributes[name]) for name in names if name in people.attributes}
    sample = LabelledFaces(vectors, people.person_codes(), labels).at_most(rows, rows_each=_MAX_ROWS_EACH, seed=seed)
    kept: dict[str, Labels] = {}
    skipped = {name: f"The data has no column {name!r}." for name in names if name not in labels}
    for name, drawn in sample.labels.items():
        if len(kept) >= _MAX_ATTRIBUTES and name not in always:
            skipped[name] = f"{name!r} was left out: only the first {_MAX_ATTRIBUTES} attributes are attacked."
            continue
        try:
            kept[name] = large_classes(name, drawn, sample.persons)
        except CalibrationError:
            skipped[name] = f"{name!r} was left out: it needs 2 to {MAX_CLASSES} classes of {MIN_CLASS_PEOPLE} people."
    return LabelledFaces(sample.vectors, sample.persons, kept), skipped
