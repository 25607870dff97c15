"""Keeping the chunks in step with the vault, by reading only what changed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from faceveil._runtime.forks import PerProcess
from faceveil._runtime.parallel import map_threads
from faceveil.client.protector import Unwrapped, unwrapped
from faceveil.client.search.chunks import Chunk, append, is_full, without
from faceveil.embeddings import Array
from faceveil.keys.expansion import scheme_seeds
from faceveil.keys.site_key import KeyWrapper
from faceveil.schemes.codes import quantise
from faceveil.schemes.rotation import unrotate
from faceveil.vault import Changes, Moment, Vault

# Bare templates and their seeds, to the vectors and extras to keep.
Encode = Callable[[Array, Array], tuple[Array, Array]]


class View(NamedTuple):
    moment: Moment
    chunks: list[Chunk]
    damaged: list[int]


class Index:
    def __init__(self, wrapper: KeyWrapper, vault: Vault, encode: Encode) -> None:
        self._wrapper, self._vault, self._encode = wrapper, vault, encode
        self._view: View | None = None
        self._lock = PerProcess(threading.Lock)

    def current(self) -> View:
        """As of now, with every process's changes."""
        with self._lock.get():
            view = self._view
            with closing(self._vault.changes(view.moment if view else None)) as rounds:
                for changes in rounds:
                    view = self._after(
                        View(changes.moment, [], []) if changes.from_start or not view else view, changes
                    )
            assert view is not None  # the first call always gets changes
            self._view = view
            return view

    def _after(self, view: View, changes: Changes) -> View:
        changed, damaged = [np.array(changes.removed, np.int64)], []

        def pages() -> Iterator[Unwrapped]:
            for page in changes.pages:
                records = unwrapped(self._wrapper, page)
                changed.append(np.array(page.ids + page.damaged, np.int64))
                damaged.extend(page.damaged + records.junk)
                if records.subjects:
                    yield records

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
        return View(changes.moment, chunks, np.setdiff1d(view.damaged, stale).tolist() + damaged)

    def _chunk(self, records: Unwrapped) -> Chunk:
        bare = unrotate(records.values, records.keys)
        vectors, extras = self._encode(bare, scheme_seeds(records.keys))
        codes, scales = quantise(vectors)
        return Chunk(records.ids, codes, scales * records.weights, extras)
