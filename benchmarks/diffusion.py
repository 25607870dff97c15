"""The diffusion scheme, beside a phi of the size that the GFT-GCN authors use: three hidden layers of 1,024."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np

import faceveil as fv
from benchmarks.harness import FACEVEIL, Cost, Result, Size, measure, measure_command
from faceveil.inputs import write
from faceveil.keys.expansion import random_keys

STEPS = 50
PEER = "the authors' network size, in {}"

_ROWS = {"small": 200, "usual": 20_000, "large": 200_000}
_PEOPLE = {"small": 200, "usual": 1000, "large": 10_000}
_PEER_ROWS = 96  # also the rows of one of our training batches
_CELL_BATCHES = 4 * 3 * 8  # fits, epochs and batches in one quick cell of the reproduction, with its ablations


def run(size: Size, folder: Path) -> Iterator[Result]:
    dimension, small = 128, size == "small"
    people = fv.synthetic_people(_PEOPLE[size], dimension=dimension)
    layers, described = _large_network(dimension), f"{len(people):,} x {dimension}, T = {STEPS}"
    # The peer's cost is the same at every step, so the small size times two and scales them.
    peer_steps = 2 if small else STEPS

    profiles = []
    ours = measure(lambda: profiles.append(fv.fit(people, scheme="diffusion")))
    batches = 8 * min(round(0.85 * len(people) / 48), 16)
    theirs = _large_training(layers, people.vectors[:_PEER_ROWS], peer_steps, batches * STEPS / peer_steps)
    note = f"peer: gradients alone, for as many batches ({batches}), scaled from one"
    yield Result("fit a diffusion profile", "API", described, ours, PEER.format("JAX"), theirs, note)
    if not small:
        write(people, folder / "people.npz")
        ours = measure_command(
            *FACEVEIL, "init", "people.npz", "--scheme", "diffusion", "--site", "site", folder=folder
        )
        yield Result("fit a diffusion profile", "CLI", described, ours, PEER.format("JAX"), theirs, note)
    if size == "usual":
        cell = "--people", 100, "--coefficients", 10, "--steps", STEPS
        ours = measure_command(*FACEVEIL, "reproduce", "gft-gcn", *cell, folder=folder)
        theirs = Cost(theirs.seconds * _CELL_BATCHES / batches, theirs.peak_mb)
        note = f"peer: the diffusions' gradients alone ({_CELL_BATCHES} batches), scaled from one"
        yield Result("reproduce gft-gcn", "CLI", "600 scans, K = 10, T = 50", ours, PEER.format("JAX"), theirs, note)

    vectors = np.resize(people.vectors, (_ROWS[size], dimension))
    for rows, keys in (1, 1), (len(vectors), 1), (len(vectors), len(vectors)):
        repeats, part = 51 if rows == 1 else 1, vectors[: min(rows, _PEER_ROWS)]
        ours = measure(partial(profiles[0].transform, vectors[:rows], random_keys(keys)), repeats=repeats)
        peer = partial(_large_diffusion, layers, part, peer_steps)
        theirs = measure(peer, repeats=3, scale=rows / len(part) * STEPS / peer_steps)
        described = f"{rows:,} x {dimension}, {'one key' if keys == 1 else 'a key each'}, T = {STEPS}"
        yield Result("diffusion", "API", described, ours, PEER.format("NumPy"), theirs, "peer: no key or noise drawn")


def _large_network(dimension: int) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    shapes = (dimension, 1024), (1024, 1024), (1024, 1024), (1024, dimension)
    return [generator.standard_normal(shape, np.float32) / 32 for shape in shapes]


def _large_step(layers, state, xp=np):
    hidden = state
    for layer in layers[:-1]:
        hidden = xp.maximum(hidden @ layer, 0)
    return state + hidden @ layers[-1]


def _large_diffusion(layers: list[np.ndarray], state: np.ndarray, steps: int) -> np.ndarray:
    for _ in range(steps):
        state = _large_step(layers, state)
    return state


def _large_training(layers: list[np.ndarray], batch: np.ndarray, steps: int, scale: float) -> Cost:
    def loss(layers):
        return jax.lax.fori_loop(0, steps, lambda _, state: _large_step(layers, state, jax.numpy), batch).var()

    gradient = jax.jit(jax.grad(loss)).lower(layers).compile()
    return measure(lambda: jax.block_until_ready(gradient(layers)), scale=scale)
