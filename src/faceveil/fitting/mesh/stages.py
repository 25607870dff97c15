"""Both stages of GFT-GCN: the graph network, then the diffusion on its frozen embeddings."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from faceveil.embedders.mesh import load_model
from faceveil.embedders.mesh.model import MeshModel
from faceveil.embeddings import Embeddings, unit
from faceveil.fitting import thresholds
from faceveil.fitting.diffusion import fit_diffusion
from faceveil.fitting.mesh.faces import Faces
from faceveil.fitting.mesh.gcn import fit_gcn, fit_lda
from faceveil.fitting.profiles import calibrate
from faceveil.metrics.pairs import pair_scores
from faceveil.profile import Profile
from faceveil.profile.calibration import Calibration


@dataclass(frozen=True, eq=False)
class Stages:
    model: MeshModel
    profile: Profile  # with the diffusion; until it is calibrated, its threshold of 1 matches nobody
    held_out: Embeddings  # the validation and test people, whom neither stage was fitted to
    people: dict[str, int]  # in each part of the split
    test_eer: dict[str, float]

    def calibrated(self, fmr: float) -> Profile:
        return calibrate(self.profile, self.held_out, fmr=fmr)


def fit_stages(
    faces: Faces,
    *,
    coefficients: int = 96,
    steps: int = 50,
    epochs: int = 20,
    fine_tune: bool = False,
    compare_shipped: bool = False,
    seed: int = 0,
    checkpoints: Path | None = None,
) -> Stages:
    """Trains on 70% of the people, stops early on 15%, and measures on the last 15%.

    fine_tune: begin with the shipped network, whose K then holds, instead of from nothing.
    compare_shipped: also measure the shipped model. Both need faces that were registered to its reference.
    """
    start = load_model().network if fine_tune else None
    parts = faces.split(seed)
    features = [part.features(start.coefficients if start else coefficients) for part in parts]
    data = features[0], parts[0].codes, features[1], parts[1].codes
    network_checkpoint, diffusion_checkpoint = (
        checkpoints and checkpoints / f"{stage}.safetensors" for stage in ("network", "diffusion")
    )

    lda = fit_lda(*data)
    network = fit_gcn(*data, start=start or lda, epochs=epochs, seed=seed, checkpoint=network_checkpoint)
    model = MeshModel(faces.reference, network)
    training, validation, test = map(network.apply, features)
    scheme = fit_diffusion(training, parts[0].codes, steps=steps, seed=seed, checkpoint=diffusion_checkpoint)
    profile = Profile(model.dimension, Calibration(1.0), model.id, scheme=scheme)

    compared = {
        "lda": lda.apply(features[2]),
        "network": test,
        "diffusion": unit(profile.transform(test, thresholds.trial_keys(1, seed)[0])),
    }
    if compare_shipped:
        compared["shipped"] = load_model().embed_depths(parts[2].depths)
    subjects = np.concatenate([part.subjects for part in parts[1:]])
    return Stages(
        model,
        profile,
        Embeddings(np.concatenate([validation, test]), subjects, model=model.id),
        {name: len(set(part.subjects)) for name, part in zip(("training", "validation", "test"), parts, strict=True)},
        {name: pair_scores(vectors, parts[2].codes).eer() for name, vectors in compared.items()},
    )
