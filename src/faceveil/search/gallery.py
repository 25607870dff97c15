"""Identification: shortlist in memory, then score the shortlist exactly as `verify` would."""

import numpy as np

from faceveil.embeddings import Array
from faceveil.errors import InputError
from faceveil.parallel import map_threads
from faceveil.progress import track
from faceveil.protector import Protector
from faceveil.search import first_pass
from faceveil.search.chunks import Chunk, cut
from faceveil.search.index import Index, unlocked
from faceveil.search.results import Candidate
from faceveil.vault.scan import records_by_id
from faceveil.vault.store import Store

_PROBES_AT_ONCE = 256
_SCORES_AT_ONCE = 2**19
# A rounding error's standard deviation is 0.29 steps, so two scores rarely swap across even one step of each side.
_MARGIN_STEPS = 2.0


class Gallery:
    def __init__(self, protector: Protector, store: Store) -> None:
        self.protector, self.store, scheme = protector, store, protector.profile.scheme
        self.index = Index(protector, store, lambda bare, seeds: (bare, first_pass.extras(scheme, seeds)))

    def identify(self, probes: Array, top: int, fpir: float) -> list[list[Candidate]]:
        check_top(top)
        if not 0 < fpir < 1:
            raise InputError(f"The false positive rate is a fraction between 0 and 1, found {fpir}. For 1% give 0.01.")
        chunks = self.index.current()
        if not chunks:
            return [[] for _ in probes]
        threshold = self.protector.profile.calibration.search_threshold(sum(len(chunk.ids) for chunk in chunks), fpir)
        results = []
        for start in track(range(0, len(probes), _PROBES_AT_ONCE), "Searching"):
            block = probes[start : start + _PROBES_AT_ONCE]
            for scored in self._exact(block, *self._shortlist(block, chunks, top)):
                best = sorted(scored, key=lambda found: (-found[1], found[0]))[:top]
                results.append(
                    [Candidate(*found, None if threshold is None else found[1] >= threshold) for found in best]
                )
        return results

    def _shortlist(self, probes: Array, chunks: list[Chunk], top: int) -> tuple[Array, Array]:
        """Pairs of a probe's number and a row id, among which are each probe's true `top`."""
        prepared = self.protector.profile.prepare(probes)
        score = first_pass.scorer(self.protector.profile.scheme, prepared)
        step = max(float(chunk.scales.max()) for chunk in chunks)
        margin = _MARGIN_STEPS * (step + np.abs(prepared).max(axis=1) / 127)
        pieces = cut(chunks, _SCORES_AT_ONCE // len(probes))
        floors = np.full(len(probes), -np.inf, np.float32)

        def contenders(piece: Chunk) -> tuple[Array, Array, Array]:
            scores = score(piece)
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

    def _exact(self, probes: Array, numbers: Array, ids: Array) -> list[list[tuple[str, float]]]:
        scored: list[list[tuple[str, float]]] = [[] for _ in probes]
        for page in records_by_id(self.store, np.unique(ids).tolist()):
            if (records := unlocked(self.protector, page)) is None:
                continue
            here, order = np.isin(ids, records.ids), np.argsort(records.ids)
            rows = order[records.ids[order].searchsorted(ids[here])]
            protected = self.protector.profile.protect(probes[numbers[here]], records.keys[rows])
            scores = np.vecdot(protected, records.values[rows]).clip(-1, 1) * records.weights[rows]
            for number, row, value in zip(numbers[here].tolist(), rows.tolist(), scores.tolist(), strict=True):
                scored[number].append((records.subjects[row], value))
        return scored


def check_top(top: int) -> None:
    if not isinstance(top, int | np.integer) or top < 1:
        raise InputError(f"top must be a whole number of at least 1, found {top!r}.")
