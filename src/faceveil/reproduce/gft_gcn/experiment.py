"""One task of the grid: train an embedder and its diffusions, and measure them on unseen people.

Only rates and histograms come back, because results are kept on disk.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from faceveil.embeddings import Array, unit
from faceveil.fitting.diffusion import LossWeights, fit_diffusion
from faceveil.fitting.mesh.gcn import fit_gcn, fit_plain
from faceveil.keys.expansion import SEED_BYTES
from faceveil.metrics import eer
from faceveil.reproduce.gft_gcn import measures, paper
from faceveil.reproduce.gft_gcn.measures import Pairs, Scores, accuracy, cpu_seconds, pooled
from faceveil.schemes.diffusion import Diffusion, widen

LOSS_ABLATIONS = {
    "without the impostor terms": LossWeights(lambda_imp=0, beta_imp=0),
    "without the two-key terms": LossWeights(lambda_diff=0, beta_other=0, lambda_u=0, lambda_d=0),
}


@dataclass(frozen=True)
class Workload:
    """How much is simulated, trained and attacked."""

    people: int  # simulated, where the user gives no scans
    scans: int
    keys: int  # protected scores are pooled over this many
    gcn_epochs: int
    diffusion_epochs: int
    victims: int  # for each key
    attack_steps: int
    seed: int = 0
    coefficients: tuple[int, ...] = paper.COEFFICIENTS
    steps: tuple[int, ...] = paper.STEPS

    @property
    def ablated(self) -> tuple[int, int]:
        """The K and T at which the losses are taken apart: the paper's best, or the nearest to them."""
        return min(self.coefficients), min(self.steps, key=lambda steps: abs(steps - paper.BEST_STEPS))


QUICK = Workload(people=200, scans=6, keys=2, gcn_epochs=10, diffusion_epochs=3, victims=25, attack_steps=10)
FULL = Workload(people=500, scans=20, keys=8, gcn_epochs=30, diffusion_epochs=8, victims=100, attack_steps=30)


@dataclass(frozen=True, eq=False)
class Data:
    """Each tuple is training, validation, test."""

    features: tuple[Array, ...]  # (n, K, 10) at the largest K
    codes: tuple[Array, ...]
    validation_pairs: Pairs
    test_pairs: Pairs


class Task(NamedTuple):
    coefficients: int
    gcn: bool


def run_task(data: Data, settings: Workload, task: Task) -> dict[str, Any]:
    """The results by T, as text; "0" is before protection."""
    features = [part[:, : task.coefficients] for part in data.features]
    seen = features[0], data.codes[0], features[1], data.codes[1]
    network = fit_gcn(*seen, epochs=settings.gcn_epochs, seed=settings.seed) if task.gcn else fit_plain(*seen)
    trial = _Trial(data, settings, *map(network.apply, features))

    results = {"0": trial.unprotected() | {"seconds": cpu_seconds(lambda: network.apply(features[2][:1]))}}
    for steps in settings.steps:
        scheme = trial.fit(steps)
        results[str(steps)] = found = trial.protected(scheme)
        if task.gcn:
            found |= trial.privacy(scheme) | {"attack": trial.attack(scheme, found["threshold"])}
            if (task.coefficients, steps) == settings.ablated:
                found["ablations"] = trial.ablations(scheme)
    return results


@dataclass(frozen=True, eq=False)
class _Trial:
    data: Data
    settings: Workload
    training: Array  # (n, d) embeddings
    validation: Array
    test: Array

    def fit(self, steps: int, weights: LossWeights | None = None) -> Diffusion:
        seed, epochs = self.settings.seed, self.settings.diffusion_epochs
        return fit_diffusion(
            self.training, self.data.codes[0], steps=steps, seed=seed, loss_weights=weights, epochs=epochs
        )

    def unprotected(self) -> dict[str, Any]:
        pairs = self.data.test_pairs
        rates = accuracy(self.data.validation_pairs.scores(self.validation), pairs.scores(self.test))
        return rates | {"correlations": measures.correlations(pairs, self.test)}

    def protected(self, scheme: Diffusion) -> dict[str, Any]:
        """With everyone under one key, which is how an impostor who claims a person's key is scored."""

        def scores(pairs: Pairs, vectors: Array, purpose: int) -> Scores:
            return pooled([pairs.scores(scheme.apply(vectors, seed[None])) for seed in self._seeds(purpose)])

        test = scores(self.data.test_pairs, self.test, 0)
        first, second = self._under_own_keys(scheme)
        return accuracy(scores(self.data.validation_pairs, self.validation, 1), test) | {
            "own_key_eer": eer(genuine=test.match, impostor=self.data.test_pairs.scores(first, second).mismatch),
            "two_key_cosine": float(np.mean(np.abs(np.vecdot(unit(first), unit(second))))),
        }

    def privacy(self, scheme: Diffusion) -> dict[str, Any]:
        pairs, key = self.data.test_pairs, self._seeds(0)[:1]
        first, second = self._under_own_keys(scheme)
        return {
            "correlations": measures.correlations(pairs, scheme.apply(self.test, key)),
            "two_key_correlations": measures.correlations(pairs, first, second),
            "information": measures.information(widen(self.test, scheme.copies), first),
            "seconds": cpu_seconds(lambda: scheme.apply(self.test[:1], key)),
        }

    def attack(self, scheme: Diffusion, threshold: float) -> dict[str, Array]:
        generator, levels = np.random.default_rng(self.settings.seed), (*paper.ATTACK_THRESHOLDS, threshold)
        start, steps = self.training.mean(axis=0), self.settings.attack_steps
        rates = [
            measures.attack_success(
                scheme, generator.permutation(self.test)[: self.settings.victims], start, seeds, levels, steps
            )
            for seeds in np.stack([self._seeds(0), self._seeds(1)], axis=1)
        ]
        return {attacker: np.mean([one[attacker] for one in rates], axis=0) for attacker in rates[0]}

    def ablations(self, scheme: Diffusion) -> dict[str, Any]:
        only_turns = {"decoder": 0 * scheme.decoder, "shift": 0 * scheme.shift, "reach": 0 * scheme.reach + np.pi}
        variants = {name: self.fit(scheme.steps, weights) for name, weights in LOSS_ABLATIONS.items()}
        variants["phi untrained"] = replace(scheme, **only_turns)
        return {name: self.protected(variant) for name, variant in variants.items()}

    def _under_own_keys(self, scheme: Diffusion) -> list[Array]:
        """Two sets of templates, each with a key of its own for every test scan."""
        return [scheme.apply(self.test, self._seeds(purpose, len(self.test))) for purpose in (2, 3)]

    def _seeds(self, purpose: int, count: int | None = None) -> Array:
        generator = np.random.default_rng([self.settings.seed, 1000 + purpose])
        return generator.integers(256, size=(count or self.settings.keys, SEED_BYTES), dtype=np.uint8)
