import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score

import faceveil as fv
from faceveil.embeddings import unit


@pytest.fixture(scope="module")
def in_this_process():
    """Worker processes are tested elsewhere, and each would import scikit-learn again."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("faceveil.auditing.leakage.section", "faceveil.reproduce.output"):
            patch.setattr(f"{module}.map_tasks", lambda function, tasks, scheduler: map(function, tasks))
        yield


@pytest.fixture(scope="session")
def crowd():
    """900 people, 2 samples each, 24-d."""
    return fv.synthetic_people(900, samples=2, dimension=24, seed=1)


@pytest.fixture(scope="session")
def strangers():
    return fv.synthetic_people(900, samples=2, dimension=24, seed=2)


@pytest.fixture(scope="session")
def shaped():
    """shaped(seed): people whose sex moves one coordinate, and widens or narrows most of the others."""

    def draw(seed, count=1500):
        random = np.random.default_rng(seed)
        male = random.random(count) < 0.5
        identities = random.normal(size=(count, 20))
        identities[:, 1:9] *= np.where(male, 1.35, 0.7)[:, None]
        identities[:, 9:17] *= np.where(male, 0.7, 1.35)[:, None]
        identities[:, 0] = 0.4 * identities[:, 0] + np.where(male, 1.5, -1.5)
        vectors = identities.repeat(2, axis=0) + 0.2 * random.normal(size=(2 * count, 20))
        return fv.Embeddings(unit(vectors), np.arange(count).repeat(2), {"sex": np.where(male, "m", "f").repeat(2)})

    return draw


@pytest.fixture(scope="session")
def guessed():
    """guessed(vectors, labels): the accuracy on the second half of a classifier that is not the audit's."""

    def accuracy(vectors, labels, quadratic=False):
        vectors = vectors - vectors.mean(axis=0)
        left, sizes, _ = np.linalg.svd(vectors.astype(float), full_matrices=False)
        white, half = left[:, sizes > 1e-4 * sizes[0]] * len(left) ** 0.5, len(left) // 2
        kind = QuadraticDiscriminantAnalysis if quadratic else LinearDiscriminantAnalysis
        classes = len(set(labels))
        model = kind(priors=np.full(classes, 1 / classes)).fit(white[:half], labels[:half])
        return balanced_accuracy_score(labels[half:], model.predict(white[half:]))

    return accuracy
