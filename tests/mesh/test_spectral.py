import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

import faceveil as fv
from faceveil.embedders.mesh.raster import rasterise
from faceveil.embedders.mesh.spectral import descriptors, fourier_basis, gft, laplacian, rebuild
from faceveil.embedders.mesh.surface import Mesh, grid_triangles, lengths

SPHERE = trimesh.creation.icosphere(2)
BALL = Mesh(np.array(SPHERE.vertices), np.array(SPHERE.faces))


def hills(seed):
    present = np.ones((9, 12), bool)
    heights = np.random.default_rng(seed).normal(size=present.size)
    return Mesh(np.column_stack([np.argwhere(present)[:, ::-1], heights]), grid_triangles(present))


def test_the_laplacian_is_the_normalised_one():
    adjacency = np.zeros((len(BALL.vertices),) * 2)
    adjacency[tuple(SPHERE.edges.T)] = 1
    degrees = adjacency.sum(axis=1)
    expected = (np.diag(degrees) - adjacency) / np.sqrt(np.outer(degrees, degrees))
    np.testing.assert_allclose(laplacian(BALL).toarray(), expected, atol=1e-12)


def test_the_basis_holds_the_lowest_eigenvectors():
    values, vectors = fourier_basis(hills(0), 10)
    dense = laplacian(hills(0)).toarray()
    np.testing.assert_allclose(values, np.linalg.eigvalsh(dense)[:10], atol=1e-9)
    np.testing.assert_allclose(dense @ vectors, vectors * values, atol=1e-8)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(10), atol=1e-8)


def test_the_shipped_basis_belongs_to_the_shipped_graph(model):
    reference = model.reference
    projected = reference.basis.T @ (laplacian(reference.mesh(reference.mean)) @ reference.basis)
    np.testing.assert_allclose(projected, np.diag(np.sort(np.diag(projected))), atol=1e-4)


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_vertex_order_changes_no_coefficient_and_no_sign(seed):
    mesh = hills(seed)
    order = np.random.default_rng(seed).permutation(len(mesh.vertices))
    shuffled = Mesh(mesh.vertices[order], np.roll(np.argsort(order)[mesh.triangles], 1, axis=1)[::-1])
    np.testing.assert_allclose(gft(shuffled, 12), gft(mesh, 12), atol=1e-6)


def test_the_descriptors_of_a_sphere_agree_with_geometry():
    values = descriptors(BALL)
    np.testing.assert_allclose(values[:, 3:6], BALL.vertices, atol=0.03)
    np.testing.assert_allclose(values[:, 9], SPHERE.vertex_defects, atol=1e-9)
    assert values[:, 9].sum() == pytest.approx(4 * np.pi)
    angles = SPHERE.face_adjacency_angles[(SPHERE.face_adjacency_edges == 50).any(axis=1)]
    assert values[50, 6:9] == pytest.approx([angles.min(), angles.mean(), angles.max()])


def test_a_flat_sheet_has_no_bend_even_at_its_border():
    sheet = Mesh(hills(0).vertices * [1, 1, 0], hills(0).triangles)
    np.testing.assert_allclose(descriptors(sheet)[:, 6:], 0, atol=1e-12)


def test_more_coefficients_rebuild_a_mesh_better():
    errors = [lengths(rebuild(hills(1), count).vertices - hills(1).vertices).mean() for count in (3, 10, 50, 107)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 0.15
    with pytest.raises(fv.InputError, match="1 to 107 coefficients"):
        gft(hills(1), 108)


@given(st.integers(0, 1000))
def test_the_depth_buffer_samples_the_front_plane_without_gaps(seed):
    rng, sheet = np.random.default_rng(seed), hills(0)
    x, y = ((sheet.vertices[:, :2] + rng.uniform(-0.2, 0.2, (108, 2)) * (seed % 2)) * 3 - 2).T.astype(np.float32)
    heights = np.r_[2 * x - y, 2 * x - y - 5]
    image = rasterise(np.r_[x, x], np.r_[y, y], heights, np.r_[sheet.triangles, sheet.triangles + 108], (20, 28))
    np.testing.assert_allclose(image, 2 * np.arange(28) - np.arange(20)[:, None], atol=1e-3)
