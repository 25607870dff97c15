"""Identification: shortlist in memory, then score the shortlist exactly as `verify` would."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from faceveil._runtime.parallel import map_threads
from faceveil._runtime.paths import quoted
from faceveil._runtime.progress import track
from faceveil.client.protector import Protector, Unwrapped, unwrapped
from faceveil.client.search.index import Chunk, Index, cut
from faceveil.embeddings import Array
from faceveil.errors import InputError, report_damage
from faceveil.profile.calibration import Calibration
from faceveil.vault import Settings, Vault

_PROBES_AT_ONCE = 256
_SCORES_AT_ONCE = 2**19
# A rounding error's standard deviation is 0.29 steps, so two scores rarely swap across even one step of each side.
_MARGIN_STEPS = 2.0


@dataclass(frozen=True)
class Candidate:
    subject: str
    score: float
    matched: bool | None  # None is "undecided": the calibration does not reach a gallery of this size


class Gallery:
    def __init__(self, protector: Protector, vault: Vault) -> None:
        self.protector, self.vault, scheme = protector, vault, protector.profile.scheme
        self.index = Index(protector.wrapper, vault, lambda bare, seeds: (bare, scheme.search_extras(seeds)))

    def identify(self, probes: Array, top: int, fpir: float, calibration: Calibration) -> list[list[Candidate]]:
        check_top(top)
        if not 0 < fpir < 1:
            raise InputError(f"The false positive rate is a fraction between 0 and 1, found {fpir}. For 1% give 0.01.")
        view = self.index.current()
        size, damaged = sum(len(chunk.ids) for chunk in view.chunks), set(view.damaged)
        if not size:
            report_damage(damaged)
            return [[] for _ in probes]
        top, threshold = min(top, size), self._threshold(calibration, view.moment.settings, size, fpir)
        results = []
        for start in track(range(0, len(probes), _PROBES_AT_ONCE), "Searching"):
            block = probes[start : start + _PROBES_AT_ONCE]
            for scored in self._exact(block, *self._shortlist(block, view.chunks, top), damaged):
                best = sorted(scored, key=lambda found: (-found[1], found[0]))[:top]
                results.append([_candidate(subject, score, threshold) for subject, score in best])
        report_damage(damaged)
        return results

    def records(self, ids: Array, damaged: set[int]) -> Iterator[Unwrapped]:
        """Those of the rows that can still be searched. Any that are damaged are added to `damaged`."""
        for page in self.vault.records(np.unique(ids).tolist()):
            found = unwrapped(self.protector.wrapper, page)
            damaged.update(page.damaged, found.junk)
            if found.subjects:
                yield found

    def _threshold(self, own: Calibration, settings: Settings, size: int, fpir: float) -> float | None:
        """The stricter of this client's and the vault's, which may have been calibrated since."""
        if (threshold := own.search_threshold(size, fpir)) is None:
            return None
        rates, thresholds = np.reshape(settings.search_thresholds, (-1, 2)).T
        published = Calibration(settings.threshold, rates=rates, thresholds=thresholds)
        return max(threshold, published.search_threshold(size, fpir) or published.threshold)

    def _shortlist(self, probes: Array, chunks: list[Chunk], top: int) -> tuple[Array, Array]:
        """Pairs of a probe's number and a row id, among which are each probe's true `top`."""
        prepared = self.protector.profile.prepare(probes)
        score = self.protector.profile.scheme.search_scorer(prepared)
        step = max(float(chunk.scales.max()) for chunk in chunks)
        margin = _MARGIN_STEPS * (step + np.abs(prepared).max(axis=1) / 127)
        pieces = cut(chunks, _SCORES_AT_ONCE // len(probes))
        floors = np.full(len(probes), -np.inf, np.float32)

        def contenders(piece: Chunk) -> tuple[Array, Array, Array]:
            scores = score(piece.codes, piece.extras)
            scores *= piece.scales[:, None]
            if len(scores) >= top and np.isinf(floors).any():
                floors[:] = np.partition(scores, -top, axis=0)[-top] - margin
            rows, numbers = np.divmod(np.flatnonzero(scores >= floors), len(probes))
            return numbers, piece.ids[rows], scores[rows, numbers]

        found = map_threads(contenders, pieces) if len(pieces) > 2 else map(contenders, pieces)
        numbers, ids, scores = (np.concatenate(column) for column in zip(*found, strict=True))
        order = np.lexsort((-scores, numbers))
        numbers, ids, scores = numbers[order], ids[order], scores[order]
        starts = numbers.searchsorted(np.arange(len(probes) + 1))
        last_of_top = scores[np.minimum(starts[:-1] + top, starts[1:]) - 1]
        kept = scores >= (last_of_top - margin)[numbers]
        return numbers[kept], ids[kept]

    def _exact(self, probes: Array, numbers: Array, ids: Array, damaged: set[int]) -> list[list[tuple[str, float]]]:
        scored: list[list[tuple[str, float]]] = [[] for _ in probes]
        for records in self.records(ids, damaged):
            here, order = np.isin(ids, records.ids), np.argsort(records.ids)
            rows = order[records.ids[order].searchsorted(ids[here])]
            protected = self.protector.profile.protect(probes[numbers[here]], records.keys[rows])
            scores = np.vecdot(protected, records.values[rows]).clip(-1, 1) * records.weights[rows]
            for number, row, value in zip(numbers[here].tolist(), rows.tolist(), scores.tolist(), strict=True):
                scored[number].append((records.subjects[row], value))
        return scored


def _candidate(subject: str, score: float, threshold: float | None) -> Candidate:
    return Candidate(subject, score, None if threshold is None else score >= threshold)


def check_top(top: int) -> None:
    if not isinstance(top, int | np.integer) or top < 1:
        raise InputError(f"top must be a whole number of at least 1, found {quoted(top)}.")
