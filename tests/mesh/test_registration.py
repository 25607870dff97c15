import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import faceveil as fv
from faceveil.embedders.mesh import quality
from faceveil.embedders.mesh.alignment import align
from faceveil.embedders.mesh.formats.polygons import joined
from faceveil.embedders.mesh.registration import register
from faceveil.embedders.mesh.search import candidate_poses
from faceveil.embedders.mesh.surface import Mesh, clean, grid_triangles, lengths
from faceveil.fitting.mesh.simulator import decimate, range_scan, smooth_field

SAME = 0.98


def moved(mesh, rotation=None, scale=1.0, shift=0.0):
    vertices = mesh.vertices if rotation is None else rotation.apply(mesh.vertices)
    return Mesh(vertices * scale + shift, mesh.triangles)


def blob(radii, centre=0.0):
    ball = trimesh.creation.icosphere(4)
    return Mesh((ball.vertices * radii + centre).astype(np.float32), np.array(ball.faces))


@pytest.mark.parametrize("seed", range(3))
def test_pose_and_units_change_nothing(embed, scan, seed):
    scale = [1, 0.1, 0.001][seed]
    assert embed(moved(scan, Rotation.random(random_state=seed), scale, 2000 * scale)) @ embed(scan) > SAME


def test_the_found_pose_is_the_true_one(model, face):
    turn = Rotation.from_euler("xyz", [100, -40, 170], degrees=True)
    placed, fit = register(moved(face, turn), model.reference)
    assert (Rotation.from_matrix(fit.pose.rotation) * turn).magnitude() < np.radians(0.5)
    assert np.abs(fit.depths - face.vertices[:, 2]).mean() < 0.3
    assert fit.pose.apply(placed.vertices).mean(axis=0) == pytest.approx(face.vertices.mean(axis=0), abs=0.3)


def test_vertex_order_winding_and_seams_change_nothing(embed, scan):
    rng = np.random.default_rng(0)
    soup = scan.vertices[rng.permuted(rng.permutation(scan.triangles), axis=1)].reshape(-1, 3)
    assert embed(Mesh(soup, np.arange(len(soup)).reshape(-1, 3))) @ embed(scan) > 0.995


def test_another_triangulation_changes_little(embed, face, scan):
    for copy in (range_scan(face, 1.3), decimate(face, 4.0, np.random.default_rng(0))):
        assert embed(copy) @ embed(face) > 0.85
        assert embed(copy) @ embed(scan) < 0.5


def test_other_units_need_the_option(embed, scan):
    assert embed(moved(scan, scale=1 / 25.4), "in") @ embed(scan) > SAME
    assert embed(moved(scan, scale=1 / 52), "52") @ embed(scan) > SAME
    with pytest.raises(fv.CaptureError, match="--units"):
        embed(moved(scan, scale=1 / 52))
    with pytest.raises(fv.InputError, match="Unknown units 'feet'"):
        embed(scan, "feet")


def test_the_face_is_found_on_a_bust(embed, face):
    head, shoulders = blob([75, 105, 85], [0, 15, -145]), blob([210, 70, 100], [0, -190, -150])
    ears = [blob([12, 28, 16], [side, 10, -120]) for side in (-80, 80)]
    bust = moved(joined([face, head, shoulders, *ears]), Rotation.random(random_state=3))
    assert embed(bust) @ embed(face) > SAME


def test_cleaning_drops_strays_missing_points_and_empty_triangles(scan):
    speck = Mesh(np.eye(3) + 500, np.array([[0, 1, 2], [0, 0, 1]]))
    lost = Mesh(np.array([[np.nan, 0, 0], [0, 1e30, 0], [0, 0, 0]]), np.array([[0, 1, 2]]))
    cleaned = clean(joined([scan, speck, lost]))
    assert (len(cleaned.vertices), len(cleaned.triangles)) == (len(scan.vertices), len(scan.triangles))


def test_holes_and_spikes_are_filled_in(embed, face):
    spiky = face.vertices.copy()
    spiky[np.random.default_rng(0).choice(len(spiky), 20), 2] += 25
    damaged = Mesh(spiky, face.triangles).within(lengths(face.vertices - [35, 0, -30]) > 10)
    assert embed(damaged) @ embed(face) > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_a_lumpy_ball_is_not_a_face(embed, seed):
    ball = blob([75, 100, 90])
    lumps = smooth_field(ball.vertices, 12 + 6 * seed, 4, np.random.default_rng(seed))
    with pytest.raises(fv.CaptureError, match=r"scan\.ply: no face") as refusal:
        embed(Mesh(ball.vertices + lumps, ball.triangles))
    assert refusal.value.code == "no_face"


@pytest.mark.parametrize("size", [(100, 150, 200), (300, 300, 0.1), (1, 1, 30_000), (1e-6, 1e-6, 1e-6), (1e9, 1e9, 1)])
def test_a_box_is_not_a_face(embed, size):
    box = trimesh.creation.box(size)
    with pytest.raises(fv.CaptureError, match=r"no face|too small or too large"):
        embed(Mesh(box.vertices, box.faces))


@pytest.mark.parametrize(
    "solid",
    [
        trimesh.creation.box((100, 150, 200)),
        trimesh.creation.cylinder(80, 150, sections=3),
        trimesh.creation.cone(90, 120, sections=4),
    ],
    ids=["box", "prism", "pyramid"],
)
def test_no_pose_of_a_plain_solid_comes_near_to_passing_for_a_face(model, solid):
    for seed in range(4):
        posed = Mesh(Rotation.random(random_state=seed).apply(solid.vertices).astype(np.float32), np.array(solid.faces))
        for pose in candidate_poses(posed, posed.areas(), model.reference):
            assert quality.doubt(align(posed, pose, model.reference), model.reference) > 1.25 * quality.NOT_A_FACE


def test_a_dome_with_a_nose_is_not_a_face(embed):
    y, x = np.mgrid[-90:90:3, -75:75:3].reshape(2, -1)
    heights = 22 * np.exp(-(x**2) / 200 - y**2 / 500) - x**2 / 90 - y**2 / 300
    with pytest.raises(fv.CaptureError, match="no face"):
        embed(Mesh(np.column_stack([x, y, heights]), grid_triangles(np.ones((60, 50), bool))))


def test_part_of_a_face_is_refused_with_the_reason(embed, face):
    with pytest.raises(fv.CaptureError, match="profile view") as refusal:
        embed(range_scan(moved(face, Rotation.from_euler("y", 60, degrees=True)), 1.5))
    assert refusal.value.code == "poor_quality"
    with pytest.raises(fv.CaptureError, match="of the face is there"):
        embed(face.within((face.vertices[:, 1] < 45) & (face.vertices[:, 1] > -25)))


def test_a_very_noisy_face_is_a_poor_fit(embed, face):
    noise = np.random.default_rng(0).normal(size=face.vertices.shape) * [0, 0, 3]
    with pytest.raises(fv.CaptureError, match="poor fit"):
        embed(Mesh(face.vertices + noise, face.triangles))
