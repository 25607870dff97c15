import json
import shutil

import numpy as np
import pytest
from PIL import Image

import faceveil as fv


@pytest.fixture
def embed(cli, toy):
    return lambda *words: cli("embed", *words, "--model", toy.folder)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_embed_writes_ids_vectors_and_the_model(embed, toy, photos, tmp_path, suffix):
    folder, table = photos(2), tmp_path / "out" / f"people.{suffix}"
    result = embed(folder, "-o", table)
    assert (result.code, result.err) == (0, "")
    assert "4 vectors of 2 people" in result.out
    written, expected = fv.read(table), fv.embed(folder, toy.folder)
    assert (written.subjects.tolist(), written.model) == (["000", "000", "001", "001"], expected.model)
    np.testing.assert_array_equal(written.vectors.astype(np.float32), expected.vectors)


def test_embed_lists_failures_and_a_second_run_does_only_what_changed(embed, toy, photos, tmp_path, embedded):
    folder, table = photos(2), tmp_path / "out" / "people.npz"
    toy.draw().save(folder / "000" / "0.png")
    result = embed(folder, "-o", table, "--json")
    assert result.code == 1
    assert [failure["path"] for failure in json.loads(result.out)["failures"]] == [str(folder / "000" / "0.png")]
    assert "No face found" in result.err
    toy.draw((0, 128, 64, 128)).save(folder / "000" / "0.png")
    (folder / "001" / "1.png").unlink()
    result = embed(folder, "-o", table, "--json")
    assert (result.code, json.loads(result.out)["resumed"], embedded[-1]) == (0, 3, ["000/0.png"])
    np.testing.assert_array_equal(fv.read(table).vectors, fv.embed(folder, toy.folder).vectors)
    (index,) = set(table.parent.iterdir()) - {table}
    assert index.stat().st_size == 32 + 4 * 16  # hashes alone


def test_a_table_that_was_edited_is_not_trusted_for_resuming(embed, photos, tmp_path, embedded):
    folder, table = photos(1), tmp_path / "people.npz"
    embed(folder, "-o", table)
    fv.write(fv.read(table).take(slice(None, None, -1)), table)
    embed(folder, "-o", table)
    assert list(map(len, embedded)) == [2, 2]


def test_work_survives_a_failure_to_write_the_table(embed, photos, tmp_path, embedded):
    folder, table = photos(1), tmp_path / "people.npz"
    table.mkdir()
    assert embed(folder, "-o", table).code == 2
    table.rmdir()
    assert embed(folder, "-o", table).code == 0
    assert list(map(len, embedded)) == [2, 0]
    assert not list(tmp_path.glob("*.partial*"))


def test_mistakes_are_caught_before_any_work_and_leave_nothing(embed, cli, photos, tmp_path, embedded):
    folder, out = photos(1), tmp_path / "out"
    assert "-o people.parquet" in embed(folder).err
    assert "End its name" in embed(folder, "-o", out / "people.pkl").err
    assert "End its name" in embed(folder, "-o", out / "people.npy").err
    assert "--model dlib" in cli("embed", folder, "-o", out / "people.npz").err
    assert "among the photos" in embed(folder, "--preview", folder / "previews").err
    assert embedded == list(out.iterdir()) == []


def test_previews_show_each_aligned_face(embed, photos, tmp_path):
    folder = photos(2)
    assert embed(folder, "--preview", tmp_path / "previews").code == 0
    assert len(list(tmp_path.glob("previews/*/*.png"))) == 4
    assert embed(folder / "001" / "2.png", "--preview", tmp_path / "one.png").code == 0
    assert Image.open(tmp_path / "one.png").size == (112, 112)
    assert (tmp_path / "one.png").read_bytes() == (tmp_path / "previews" / "001" / "2.png.png").read_bytes()


def test_a_preview_never_replaces_the_photo(embed, picture):
    before = picture.read_bytes()
    assert embed(picture, "--preview", picture).code == 2
    assert picture.read_bytes() == before


def test_a_site_finds_its_model_again_and_refuses_another(cli, toy, photos, tmp_path):
    folder, site = photos(2), ("--site", tmp_path / "site")
    threshold = "--threshold", 0.9, "--metric", "cosine-similarity"
    assert cli("init", folder, "--model", toy.folder, *threshold, *site).code == 0
    assert cli("enroll", "zoe", folder / "000" / "1.png", *site).code == 0
    assert cli("verify", "zoe", folder / "000" / "2.png", *site).code == 0
    assert cli("verify", "zoe", folder / "001" / "2.png", *site).code == 1
    other = toy.model(tmp_path / "other" / "arcface.onnx", seed=1)
    result = cli("verify", "zoe", folder / "000" / "2.png", "--model", other, *site)
    assert result.code == 2
    assert "cannot be compared" in result.err


def test_two_real_photos_are_enough_to_start(cli, london, tmp_path):
    site, edge = ("--site", tmp_path / "site"), london.parent / "edge"
    shutil.copytree(london / "001", tmp_path / "photos" / "alice", copy_function=shutil.copyfile)
    assert cli("init", tmp_path / "photos", "--model", "dlib", *site).code == 0
    assert cli("enroll", "alice", london / "001" / "neutral.jpg", *site).code == 0
    assert cli("verify", "alice", london / "001" / "smiling.jpg", *site).code == 0
    assert cli("verify", "alice", london / "002" / "smiling.jpg", *site).code == 1
    assert "alice" in cli("identify", london / "001" / "smiling.jpg", *site).out
    assert cli("verify", "alice", edge / "no_face_flower.jpg", *site).code == 2
    assert cli("verify", "alice", edge / "three_faces_montage.jpg", *site).code == 2


def test_scans_need_no_model_and_their_textures_are_left_out(cli, real_data, picture, tmp_path):
    pytest.importorskip("trimesh")
    (folder := tmp_path / "scans" / "james").mkdir(parents=True)
    shutil.copyfile(real_data / "meshes" / "scans" / "james.obj", folder / "9.41\u202fam.OBJ")
    shutil.copyfile(picture, folder / "texture.png")
    table = tmp_path / "scans.npz"
    assert cli("embed", folder.parent, "-o", table, "--units", "mm", "--preview", tmp_path / "fit.png").code == 0
    people = fv.read(table)
    assert (people.subjects.tolist(), people.model[:5]) == (["james"], "mesh:")
    assert Image.open(tmp_path / "fit.png").format == "PNG"
