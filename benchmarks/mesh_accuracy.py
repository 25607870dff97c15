"""The shipped 3D model's error rates on raw scans of unseen simulated people.

Run: python -m benchmarks.mesh_accuracy MORPHABLE_MODEL CHECKPOINTS, with the checkpoints folder of the run that
trained the model. Its training set fits the LDA baseline and the diffusion.
"""

import sys
from pathlib import Path

import numpy as np

import faceveil as fv
from faceveil.calibration import Calibration
from faceveil.cli.output import percent, table
from faceveil.embedders.mesh import load_model
from faceveil.embeddings import unit
from faceveil.fitting.diffusion import fit_diffusion
from faceveil.fitting.mesh.faces import simulate_faces
from faceveil.fitting.mesh.gcn import fit_lda
from faceveil.fitting.mesh.morphable import load_morphable
from faceveil.fitting.mesh.simulated import simulated_set
from faceveil.fitting.mesh.simulator import Conditions
from faceveil.fitting.thresholds import trial_keys
from faceveil.metrics.pairs import pair_scores

SETS = {
    "range": Conditions("range"),
    "decimated": Conditions("decimated"),
    "range, 1 mm change": Conditions("range", change=1.0),
}
TEST_SEED = 1000


def main(morphable_path: str, checkpoints: str) -> None:
    morphable, model = load_morphable(morphable_path), load_model()
    count = model.network.coefficients
    training, validation, _ = simulated_set(morphable, 5000, 4, Path(checkpoints)).split()
    features = training.features(count)
    lda = fit_lda(features, training.codes, validation.features(count), validation.codes)
    scheme = fit_diffusion(model.network.apply(features), training.codes)
    profile, keys = fv.Profile(model.dimension, Calibration(1.0), scheme=scheme), trial_keys(2, 0)

    rows = []
    for name, conditions in SETS.items():
        faces = simulate_faces(morphable, 100, 10, TEST_SEED, conditions=conditions, from_files=True)
        features = faces.features(count)
        embeddings = model.network.apply(features)
        first, second = (unit(profile.transform(embeddings, key)) for key in keys)
        linear, network, diffused = (pair_scores(v, faces.codes) for v in (lda.apply(features), embeddings, first))
        rates = linear.eer(), network.eer(), diffused.eer(), 1 - linear.tmr_at_fmr(1e-4), 1 - network.tmr_at_fmr(1e-4)
        linkage = np.abs(np.vecdot(first, second)).mean()
        rows.append([name, len(faces.refused), *map(percent, rates), f"{linkage:.3f}"])
    misses = "LDA FNMR at FMR 0.01%", "GCN FNMR at FMR 0.01%"
    print(table(["Scans", "Refused", "LDA EER", "GCN EER", "Diffusion EER", *misses, "|cos|, two keys"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
