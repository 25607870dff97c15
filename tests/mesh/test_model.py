import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.spatial.transform import Rotation

import faceveil as fv
from faceveil.embedders.mesh import load_model
from faceveil.embedders.mesh.formats import read_scan
from faceveil.embedders.mesh.formats.ply import write_ply
from faceveil.embedders.mesh.model import SHIPPED
from faceveil.embedders.mesh.registration import register
from faceveil.embedders.mesh.surface import Mesh
from faceveil.fitting.mesh.morphable import load_morphable
from faceveil.fitting.mesh.simulator import Conditions, decimate, range_scan, scan_files, write_scans
from faceveil.metrics.pairs import pair_scores


def unseen_eer(model, morphable, people):
    files = [
        file for number in range(people) for file in scan_files(morphable, number, 3, seed=9, conditions=Conditions())
    ]
    return pair_scores(np.array([model.embed(file, "a.ply") for file in files]), np.repeat(np.arange(people), 3)).eer()


def test_the_shipped_model_tells_unseen_people_apart(model, morphable):
    assert unseen_eer(model, morphable, 12) < 0.03


def test_the_shipped_model_is_small_carries_its_notice_and_is_a_graph_network(model):
    assert SHIPPED.stat().st_size < 5e6
    assert "USC Institute for Creative Technologies" in SHIPPED.with_name("NOTICE").read_text()
    assert model.network.weights["readout"].any()


def test_saving_changes_neither_the_id_nor_an_embedding(model, scan, embed, tmp_path):
    model.save(tmp_path / "copy.safetensors")
    copy = load_model(tmp_path / "copy.safetensors")
    assert copy.id == model.id
    np.testing.assert_array_equal(copy.embed(write_ply(scan), "a.ply"), embed(scan))


def test_another_file_is_not_taken_for_a_model(tmp_path, profile):
    profile.save(tmp_path / "profile.safetensors")
    (tmp_path / "cut.safetensors").write_bytes(SHIPPED.read_bytes()[:100_000])
    for path in tmp_path.glob("*.safetensors"):
        with pytest.raises(fv.FormatError, match="not a 3D face model"):
            load_model(path)


def test_embedding_needs_no_training_framework_and_no_mesh_library(scan, tmp_path):
    (tmp_path / "a.ply").write_bytes(write_ply(scan))
    script = (
        "import sys; sys.modules.update(jax=None, optax=None, sklearn=None, trimesh=None, matplotlib=None);"
        "import faceveil as fv; print(len(fv.embed([sys.argv[1]], model='mesh')))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.ply"]).strip() == b"1"


def test_the_preview_is_a_picture_that_only_its_owner_can_read(model, scan, tmp_path):
    model.preview(write_ply(scan), "a.ply", None, tmp_path / "fits" / "a.png")
    assert imread(tmp_path / "fits" / "a.png").std() > 0.1
    assert (tmp_path / "fits" / "a.png").stat().st_mode & 0o077 == 0


def test_scans_enrol_and_verify_on_the_command_line(cli, morphable, tmp_path):
    write_scans(morphable, tmp_path / "scans", 2, 2, seed=3, conditions=Conditions())
    (first, second), (stranger, _) = (sorted(person.iterdir()) for person in sorted((tmp_path / "scans").iterdir()))
    site = ["--site", tmp_path / "site"]
    assert cli("init", first, *site).code == 2  # no simulated threshold is ever a default
    assert cli("init", first, "--threshold", 0.5, "--metric", "cosine-similarity", *site).code == 0
    assert cli("enroll", "alice", first, *site).code == 0
    assert cli("verify", "alice", second, *site).code == 0
    assert cli("verify", "alice", stranger, *site).code == 1


@pytest.fixture(scope="module")
def real_scans(real_data):
    """james, LeePerrySmith and fran, with their units."""
    folder = real_data / "meshes" / "scans"
    points, polygons = (folder / "fran_cut.vtk").read_text().split("float")[1].split("POLYGONS")
    _, size, *words = polygons.split()
    fran = Mesh(np.array(points.split(), float).reshape(-1, 3), np.array(words[: int(size)], int).reshape(-1, 4)[:, 1:])
    james, lee = (read_scan((folder / name).read_bytes(), name) for name in ("james.obj", "LeePerrySmith.glb"))
    return [(james, None), (lee, 52), (fran, None)]


def test_real_faces_match_their_turned_and_remeshed_copies_and_not_each_other(model, embed, real_scans):
    originals = np.array([embed(mesh, units) for mesh, units in real_scans])
    for number, (mesh, units) in enumerate(real_scans):
        placed, fit = register(mesh, model.reference, units)
        upright = Mesh(fit.pose.apply(placed.vertices), placed.triangles)
        for seed, copy in enumerate([placed, range_scan(upright, 1.5), decimate(placed, 4, np.random.default_rng(0))]):
            turned = Mesh(Rotation.random(random_state=3 * number + seed).apply(copy.vertices), copy.triangles)
            scores = originals @ embed(turned)
            assert scores[number] > 0.85
            assert np.delete(scores, number).max() < 0.35


def test_real_faces_seen_from_the_side_are_called_profile_views(model, embed, real_scans):
    for mesh, units in real_scans:
        placed, fit = register(mesh, model.reference, units)
        for degrees in (-60, 70):
            turned = Rotation.from_euler("y", degrees, degrees=True).apply(fit.pose.apply(placed.vertices))
            with pytest.raises(fv.CaptureError, match="profile view"):
                embed(range_scan(Mesh(turned, placed.triangles), 1.5))


def test_one_real_scan_gives_one_embedding_in_every_format(model, real_data, real_scans, embed):
    paths, original = sorted((real_data / "meshes" / "formats").glob("james*")), embed(*real_scans[0])
    assert min(model.embed(path.read_bytes(), path.name) @ original for path in paths) > 0.999


@pytest.mark.parametrize(
    ("name", "share", "reason"),
    [
        ("formats/vtkdata_bot2.wrl", 1, "no face|too small"),
        ("scans/pcl_object_template_0.pcd", 1, "point cloud"),
        ("scans/LeePerrySmith.glb", 1, "--units"),
        *(("scans/james.obj", share, "truncated") for share in (0.3, 0.6, 0.8, 0.95)),
    ],
)
def test_real_files_without_a_usable_face_are_refused(model, real_data, name, share, reason):
    content = (real_data / "meshes" / name).read_bytes()
    with pytest.raises(fv.CaptureError, match=reason):
        model.embed(content[: int(share * len(content))], name)


def test_the_shipped_model_tells_apart_unseen_people_of_the_full_morphable_model(model, real_data):
    assert unseen_eer(model, load_morphable(real_data / "meshes" / "ict_facekit_face.npz"), 10) < 0.01
