"""From a column of text, as people keep it, to classes that are large enough to learn from."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from faceveil._runtime.paths import quoted
from faceveil.embeddings import Array, Embeddings
from faceveil.errors import CalibrationError, InputError

AGE_BANDS = (30, 50)  # the paper's 0-29, 30-49 and 50+
MIN_CLASS_PEOPLE = 20  # a class's mean goes into the profile, and the mean of a few people resembles each of them
MAX_CLASSES = 64
RARE = "(rare classes)"

_UNKNOWN = {"", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "unknown"}
_AGE_NAME = re.compile(r"(?<![a-zA-Z])(age|Age|AGE)(?![a-z])|(?<=[a-z])Age(?![a-z])")
_YEARS = re.compile(r"(-?\d+(?:[.,]\d*)?) ?(?:\+|y|yo|yrs?|years?)?")
_MOST_AGE_CODES = 10


@dataclass(frozen=True, eq=False)
class Labels:
    """codes: (n,) indices into `classes`, or -1 for unknown."""

    classes: tuple[str, ...]
    codes: Array

    @property
    def known(self) -> Array:
        return self.codes >= 0

    def take(self, rows: Array) -> "Labels":
        return Labels(self.classes, self.codes[rows])


def attribute_names(people: Embeddings, attributes: str | Sequence[str]) -> tuple[str, ...]:
    """The columns asked for, each once. A string that is no column's name is a list with commas."""
    if isinstance(attributes, str):
        attributes = [attributes] if attributes in people.attributes else attributes.split(",")
    names = tuple(dict.fromkeys(str(name).strip() for name in attributes))
    found = ", ".join(map(repr, people.attributes)) or "none"
    if not names:
        raise InputError(f"No attribute to erase was named. The data's attribute columns are: {found}.")
    for name in names:
        if name not in people.attributes:
            raise InputError(
                f"There is no column {quoted(name)} to erase; the data's attribute columns are: {found}. "
                "Name one of those, read another with --attribute-column, or give labelled faces as the attribute data."
            )
    return names


def read_labels(name: str, column: Array, age_bands: Sequence[float] = AGE_BANDS) -> Labels:
    """Every class in `column`, however rare."""
    spellings, rows = np.unique(column, return_inverse=True)
    values = [_one_spelling(text) for text in spellings]
    if _AGE_NAME.search(name):
        values = _banded(values, age_bands)
    classes, codes = np.unique(["", *values], return_inverse=True)
    return Labels(tuple(classes[1:].tolist()), codes[1:][rows] - 1)


def large_classes(name: str, labels: Labels, persons: Array) -> Labels:
    """Rare classes become one, or unknown if even together they are too few. Refuses to leave fewer than two."""
    count, known = len(labels.classes), labels.known
    memberships = np.unique(persons[known] * count + labels.codes[known])
    common = np.flatnonzero(np.bincount(memberships % max(count, 1)) >= MIN_CLASS_PEOPLE)
    names = [labels.classes[code] for code in common]
    merged = np.where(np.isin(labels.codes, common), np.searchsorted(common, labels.codes), -1)
    rare = known & (merged < 0)
    if len(np.unique(persons[rare])) >= MIN_CLASS_PEOPLE:
        merged[rare] = len(names)
        names.append(RARE)

    if len(names) < 2:
        raise CalibrationError(
            f"{name!r} needs two classes of at least {MIN_CLASS_PEOPLE} people each, and {len(common)} of its "
            f"{count} are that large. A fit on fewer would put their faces in the profile. "
            "Label more people, or group the values into a few classes."
        )
    if len(names) > MAX_CLASSES:
        raise CalibrationError(f"{name!r} has {len(names)} classes. Group them into {MAX_CLASSES} or fewer.")
    return Labels(tuple(names), merged)


def _one_spelling(text: str) -> str:
    """Takes "Male" for "male", and "1.0" for "1": a spreadsheet column with gaps turns into floats."""
    folded = " ".join(text.casefold().split())
    return "" if folded in _UNKNOWN else re.sub(r"^(-?\d+)\.0*$", r"\1", folded)


def _banded(values: list[str], bands: Sequence[float]) -> list[str]:
    """Years become bands. Other text, such as "20-29", stays a class of its own."""
    edges = [0, *bands]
    if len(edges) < 2 or not all(low < high < math.inf for low, high in pairwise(edges)):
        raise InputError(f"Age bands must be rising ages above 0 at which a band starts, such as {AGE_BANDS}.")
    years = {text: float(match[1].replace(",", ".")) for text in values if (match := _YEARS.fullmatch(text))}
    exact = [age for text, age in years.items() if not text.endswith("+")]
    if not exact or max(exact) <= _MOST_AGE_CODES < bands[0]:
        return values  # bands already, or their codes: 0, 1, 2 are not infants
    names = ["", *(f"{low:g}-{high - 1:g}" for low, high in pairwise(edges)), f"{edges[-1]:g}+"]
    return [names[np.searchsorted(edges, years[text], side="right")] if text in years else text for text in values]
