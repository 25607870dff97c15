"""Searching protected templates, beside FAISS on the unprotected vectors."""

from itertools import cycle

import faiss
import numpy as np

import faceveil as fv
from benchmarks import plain_store
from benchmarks.harness import FACEVEIL, Cost, Result, measure, measure_command
from faceveil.embeddings import unit
from faceveil.keys.expansion import random_keys

SUBJECTS = {"small": 10_000, "usual": 100_000, "large": 1_000_000}
PEER = "FAISS IndexFlatIP"
PROBES = 256


def run(size, folder):
    count, random = SUBJECTS[size], np.random.default_rng(0)
    kinds = {
        "real-like": lambda: fv.synthetic_people(count, 1, 512, seed=1).vectors,
        "full-rank": lambda: unit(random.standard_normal((count, 512), np.float32)),
    }
    for kind, make in kinds.items():
        vectors = make()
        probes = unit(vectors[:PROBES] + 0.8 * vectors[-PROBES:])
        yield from against_faiss(vectors, probes, f"{count:,} x 512, {kind}", folder / kind, kind == "real-like")
    yield polyprotect(count // 5, folder)
    yield duplicates(count // 10, folder)


def enrolled(vectors, folder, scheme="rotation"):
    site = fv.Site(folder / "site")
    site.create(fv.fit(fv.synthetic_people(200, 3, 512), scheme, center=False))
    with site.client() as client:
        client.enroll_many(fv.Embeddings(vectors, np.arange(len(vectors))))
    return site.client()


def against_faiss(vectors, probes, what, folder, cold):
    index, turns, found = faiss.IndexFlatIP(512), cycle(probes), {}
    with enrolled(vectors, folder) as client:
        first = measure(lambda: client.identify(probes[0]))
        if cold:
            plain = plain_store.connect(folder / "plain.db")
            plain_store.insert(plain, map(str, range(len(vectors))), vectors)
            loading = measure(lambda: [index.add(batch) for batch in plain_store.batches(plain)])
            plain.close()
            peer = "raw vectors from SQLite into FAISS"
            yield Result("first search", "API", what, first, peer, loading)
            np.save(folder / "probe.npy", vectors[0])
            command = measure_command(*FACEVEIL, "identify", "probe.npy", folder=folder, codes=(0, 1))
            yield Result("identify", "CLI", what, command, peer, loading)
        else:
            index.add(vectors)

        ours = measure(lambda: client.identify(next(turns)), repeats=41)
        theirs = measure(lambda: index.search(next(turns)[None], 5), repeats=41)
        ours, theirs = Cost(ours.seconds, first.peak_mb), Cost(theirs.seconds, vectors.nbytes / 1e6)
        yield Result("identify, warm", "API", what, ours, PEER, theirs, "memory of the loaded gallery")

        ours = measure(lambda: found.update(ours=client.identify_many(probes)), repeats=3)
        theirs = measure(lambda: found.update(theirs=index.search(probes, 5)[1]), repeats=3)
    names = np.array([[int(candidate.subject) for candidate in candidates] for candidates in found["ours"]])
    note = f"same top five for {(names == found['theirs']).all(axis=1).sum()} of {PROBES}"
    yield Result(f"identify_many, {PROBES} probes", "API", what, ours, PEER, theirs, note)


def polyprotect(count, folder):
    vectors, keys = fv.synthetic_people(count, 1, 512, seed=2).vectors, random_keys(2000)
    with enrolled(vectors, folder / "polyprotect", "polyprotect") as client:
        client.identify(vectors[0])
        ours = measure(lambda: client.identify(vectors[1]), repeats=11)
        theirs = measure(lambda: client.profile.protect(vectors[1], keys), repeats=3, scale=count / len(keys))
    peer, note = "our own batched protect under each key", f"{1e6 * ours.seconds / count:.2f} µs a subject"
    return Result("identify, PolyProtect", "API", f"{count:,} x 512", ours, peer, theirs, note)


def duplicates(count, folder):
    vectors, index = fv.synthetic_people(count, 1, 512, seed=3).vectors, faiss.IndexFlatIP(512)
    index.add(vectors)
    rows = min(count, 5000)
    with enrolled(vectors, folder / "duplicates") as client:
        ours = measure(client.duplicates)
    theirs = measure(lambda: index.search(vectors[:rows], 2), scale=count / rows)
    return Result(
        "duplicates", "API", f"{count:,} x 512", ours, f"{PEER}, each against all", theirs, "loading included"
    )
