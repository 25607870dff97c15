"""Making the reference face from simulated people."""

import numpy as np
from scipy.ndimage import binary_opening

from faceveil._runtime.progress import track
from faceveil.embedders.mesh import chart
from faceveil.embedders.mesh.model import as_stored
from faceveil.embedders.mesh.reference import Reference
from faceveil.embedders.mesh.spectral import fourier_basis
from faceveil.embedders.mesh.surface import Mesh, grid_triangles
from faceveil.embeddings import Array
from faceveil.fitting.mesh.morphable import Morphable
from faceveil.fitting.mesh.simulator import Conditions, expressive, person

_OVAL_CENTRE, _OVAL_RADII, _OVAL_POWER = (0, 8), (58, 67), 2.5  # mm: from above the brows to below the lips
_MODES = 56
_LEAST_SPREAD = 0.45  # mm: scanner noise, and the detail of real skin that no simulated face has


def fit_reference(model: Morphable, *, people: int = 2000, coefficients: int = 128, seed: int = 0) -> Reference:
    from sklearn.utils.extmath import randomized_svd

    rng = np.random.default_rng(seed)
    faces = (expressive(model, person(model, rng), Conditions(), rng) for _ in track(range(people), "Reference face"))
    images = np.array([chart.render(face) for face in faces])
    mask = _oval(images)
    depths = images[:, mask]
    mean = np.nanmean(depths, axis=0)
    missing = np.isnan(depths)
    offsets = np.where(missing, 0, depths - mean)
    for _ in range(3):  # open eyes and mouths are filled in from the modes of the round before
        scores, sizes, directions = randomized_svd(offsets, _MODES, random_state=seed)
        explained = scores * sizes @ directions
        offsets = np.where(missing, explained, offsets)
    spread = np.hypot((offsets - explained).std(axis=0), _LEAST_SPREAD + 2 * missing.mean(axis=0))
    basis = fourier_basis(Mesh(chart.lift(chart.rays(mask), mean), grid_triangles(mask)), coefficients)[1]
    modes = directions * sizes[:, None] / np.sqrt(people)
    return Reference(mask, *(as_stored(array) for array in (mean, modes, spread, basis)))


def _oval(images: Array) -> Array:
    usual = np.isfinite(images).mean(axis=0) > 0.3
    points = chart.lift(chart.rays(usual), np.nanmean(images[:, usual], axis=0))
    mask = usual.copy()
    mask[usual] = (np.abs((points[:, :2] - _OVAL_CENTRE) / _OVAL_RADII) ** _OVAL_POWER).sum(axis=1) < 1
    return binary_opening(mask, np.ones((3, 3)))  # so that every node belongs to a triangle
