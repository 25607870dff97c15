"""Keeping the chunks in step with the vault, by reading only what changed."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection

from faceveil._runtime.forks import PerProcess
from faceveil._runtime.parallel import map_threads
from faceveil._runtime.progress import progress
from faceveil.client.protector import Unlocked, unlocked
from faceveil.client.search.chunks import Chunk, append, is_full, without
from faceveil.embeddings import Array
from faceveil.keys.expansion import scheme_seeds
from faceveil.keys.site_key import KeyWrapper
from faceveil.schemes.codes import quantise
from faceveil.schemes.rotation import unrotate
from faceveil.vault.scan import changed_records, count_changed, removed_ids
from faceveil.vault.store import Store

# Bare templates and their seeds, to the vectors and extras to keep.
Encode = Callable[[Array, Array], tuple[Array, Array]]


class View(NamedTuple):
    """The vault at one moment."""

    header: Any
    chunks: list[Chunk]
    damaged: frozenset[int]


class Index:
    def __init__(self, wrapper: KeyWrapper, store: Store, encode: Encode) -> None:
        self._wrapper, self._store, self._encode = wrapper, store, encode
        self._view: View | None = None
        self._lock = PerProcess(threading.Lock)

    def current(self) -> View:
        """As of now, with every process's changes."""
        with self._lock.get():
            view = self._view
            with self._store.database.connect() as connection:
                if (latest := self._store.header(connection)) == (view and view.header):
                    return view  # type: ignore[return-value]
                view = self._caught_up(connection, view, latest)
            # The long read above holds up no purge, but misses whoever is renewed meanwhile. This one is short.
            with self._store.database.snapshot() as connection:
                self._view = self._caught_up(connection, view, self._store.header(connection))
            return self._view

    def _caught_up(self, connection: Connection, view: View | None, latest: Any) -> View:
        if view is None or latest.copy_id != view.header.copy_id or latest.revision < view.header.revision:
            after, view = 0, View(latest, [], frozenset())  # the first search, or a backup was put back
        elif (after := view.header.revision) == latest.revision:
            return view._replace(header=latest)
        changed, damaged = [np.array(removed_ids(connection, after, latest.revision), np.int64)], []

        def pages() -> Iterator[Unlocked]:
            with progress("Loading the gallery", count_changed(connection, after)) as advance:
                for page in changed_records(self._store, connection, after, latest.revision):
                    records = unlocked(self._wrapper, page)
                    changed.append(np.array(page.ids + page.damaged, np.int64))
                    damaged.extend(page.damaged + records.junk)
                    if records.subjects:
                        yield records
                    advance(len(page.ids))

        fresh: list[Chunk] = []
        pending: list[Chunk] = []
        for chunk in map_threads(self._chunk, pages()):
            pending.append(chunk)
            if is_full(pending):
                append(fresh, pending)
                pending = []
        stale = np.concatenate(changed)
        chunks = without(view.chunks, stale) + fresh
        if pending:
            append(chunks, pending)
        return View(latest, chunks, frozenset(np.setdiff1d(list(view.damaged), stale).tolist() + damaged))

    def _chunk(self, records: Unlocked) -> Chunk:
        bare = unrotate(records.values, records.keys)
        vectors, extras = self._encode(bare, scheme_seeds(records.keys))
        codes, scales = quantise(vectors)
        return Chunk(records.ids, codes, scales * records.weights, extras)
