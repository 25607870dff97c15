"""Keeping the chunks in step with the vault, by reading only what changed."""

import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from faceveil.embeddings import Array
from faceveil.keys import scheme_seeds
from faceveil.parallel import map_threads
from faceveil.progress import progress
from faceveil.protector import Protector, with_stored_keys
from faceveil.schemes.rotation import unrotate
from faceveil.search.chunks import Chunk, append, is_full, quantise, without
from faceveil.template import template_values
from faceveil.vault.scan import Page, changed_records, count_changed, removed_ids
from faceveil.vault.store import Store


class Unlocked(NamedTuple):
    """Searchable records with their keys."""

    ids: Array
    subjects: list[str]
    values: Array
    weights: Array
    keys: Array


# Bare templates and their seeds, to the vectors and extras to keep.
Encode = Callable[[Array, Array], tuple[Array, Array]]


def unlocked(protector: Protector, page: Page) -> Unlocked | None:
    """None if the page has only revoked records and keys that people hold."""
    places, stored = with_stored_keys(page[1])
    if not stored:
        return None
    templates = [template for _, template in stored]
    weights = np.array([template.weight for template in templates], np.float32)
    subjects = [subject for subject, _ in stored]
    return Unlocked(np.array(page[0])[places], subjects, template_values(templates), weights, protector.unlock(stored))


class Index:
    def __init__(self, protector: Protector, store: Store, encode: Encode) -> None:
        self._protector, self._store, self._encode = protector, store, encode
        self._chunks: list[Chunk] = []
        self._revision = 0
        self._lock = threading.Lock()

    def current(self) -> list[Chunk]:
        """The chunks as of now, with every process's changes."""
        with self._lock:
            latest = self._store.revision()
            if latest < self._revision:  # a backup was put back
                self._chunks, self._revision = [], 0
            if latest > self._revision:
                self._chunks, self._revision = self._caught_up(latest), latest
            return self._chunks

    def _caught_up(self, latest: int) -> list[Chunk]:
        changed: list[Array] = []

        def pages() -> Iterator[Unlocked]:
            with progress("Loading the gallery", count_changed(self._store, self._revision)) as advance:
                for page in changed_records(self._store, self._revision, latest):
                    changed.append(np.array(page[0]))
                    if (records := unlocked(self._protector, page)) is not None:
                        yield records
                    advance(len(page[0]))

        fresh: list[Chunk] = []
        pending: list[Chunk] = []
        for chunk in map_threads(self._chunk, pages()):
            pending.append(chunk)
            if is_full(pending):
                append(fresh, pending)
                pending = []
        stale = np.concatenate([np.array(removed_ids(self._store, self._revision, latest), np.int64), *changed])
        chunks = without(self._chunks, stale) + fresh
        if pending:
            append(chunks, pending)
        return chunks

    def _chunk(self, records: Unlocked) -> Chunk:
        bare = unrotate(records.values, records.keys)
        vectors, extras = self._encode(bare, scheme_seeds(records.keys))
        codes, scales = quantise(vectors)
        return Chunk(records.ids, codes, scales * records.weights, extras)
