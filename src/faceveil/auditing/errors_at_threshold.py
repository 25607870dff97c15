"""Who bears the errors at the working threshold: everyone, each labelled group, and the most exposed people."""

from collections import defaultdict
from contextlib import suppress

import numpy as np

from faceveil.auditing.cohort import Sample
from faceveil.auditing.estimates import Section, rate, unsupported
from faceveil.embeddings import Array
from faceveil.erase.labels import Labels, large_classes, read_labels
from faceveil.errors import CalibrationError

_FEWEST_REPEATED = 10
_FEWEST_FOR_PERCENTILE = 100


def group_labels(sample: Sample) -> dict[str, Labels]:
    """The attributes that sort people into large groups. A small group's name could name a person."""
    labels = {}
    for name, column in sample.people.attributes.items():
        with suppress(CalibrationError):
            labels[name] = large_classes(name, read_labels(name, column), sample.codes)
    return labels


class ErrorCounts:
    """Counts each row's comparisons and errors as blocks of same-key scores pass by."""

    def __init__(self, sample: Sample, threshold: float, labels: dict[str, Labels]) -> None:
        self._codes, self._threshold, self._labels = sample.codes, threshold, labels
        # (errors, comparisons) for each row: under None for all impostors, or an attribute for those of its class.
        self._impostor: dict[str | None, Array] = defaultdict(lambda: np.zeros((2, len(sample.codes))))
        self._genuine = np.zeros((2, len(sample.codes)))

    def add(self, rows: Array, scores: Array) -> None:
        matched = scores >= self._threshold
        strangers = self._codes[rows, None] != self._codes[rows]
        self._genuine[:, rows] += _counts(~matched, ~strangers & ~np.eye(len(rows), dtype=bool))
        self._impostor[None][:, rows] += _counts(matched, strangers)
        for name, labels in self._labels.items():
            alike = labels.codes[rows, None] == labels.codes[rows]
            self._impostor[name][:, rows] += _counts(matched, strangers & alike)

    def overall(self) -> Section:
        errors, comparisons = (np.bincount(self._codes, counts) for counts in self._impostor[None])
        enough = len(errors) >= _FEWEST_FOR_PERCENTILE
        return {
            "threshold": self._threshold,
            **self._rates(None, np.ones(len(self._codes), dtype=bool)),
            "most_exposed_fmr": float(np.quantile(errors / np.maximum(comparisons, 1), 0.99)) if enough else None,
        }

    def groups(self) -> Section:
        """attribute -> class -> its FNMR, and its FMR where both people are of the class."""
        return {
            name: {label: self._rates(name, labels.codes == code) for code, label in enumerate(labels.classes)}
            for name, labels in self._labels.items()
        }

    def _rates(self, attribute: str | None, members: Array) -> Section:
        codes = self._codes[members]
        (accepted, impostors), (rejected, genuine) = self._impostor[attribute][:, members], self._genuine[:, members]
        repeated = len(np.unique(codes[genuine > 0]))
        return {
            "people": len(np.unique(codes)),
            **rate("fmr", accepted, codes, impostors, pairs=True),
            **(rate("fnmr", rejected, codes, genuine) if repeated >= _FEWEST_REPEATED else unsupported("fnmr")),
        }


def _counts(errors: Array, compared: Array) -> Array:
    return np.stack([np.count_nonzero(errors & compared, axis=1), np.count_nonzero(compared, axis=1)])
