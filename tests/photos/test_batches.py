import os
import shutil

import numpy as np
import pytest

from faceveil import embedders, errors
from faceveil.embedders import captures


def test_a_folder_gives_a_row_per_photo_under_its_subfolders_name(toy, photos):
    folder = photos(3)
    (folder / "001").rename(folder / "Zoe\u0308 ")
    (folder / "002" / "2024").mkdir()
    (folder / "002" / "2.png").rename(folder / "002" / "2024" / "IMG.PNG")
    people = embedders.embed(folder, toy.folder)
    assert people.subjects.tolist() == ["000", "000", "002", "002", "Zoë", "Zoë"]
    assert people.model == embedders.load_model(toy.folder).id
    by_path = embedders.embed([folder / "Zoe\u0308 " / "2.png", str(folder / "000" / "1.png")], toy.folder)
    assert by_path.subjects is None
    np.testing.assert_array_equal(by_path.vectors, people.vectors[[5, 0]])


def test_without_subfolders_each_file_is_a_person(toy, photos):
    assert embedders.embed(photos(1) / "000", toy.folder).subjects.tolist() == ["1", "2"]


def test_system_files_and_link_loops_are_passed_over_in_silence(toy, photos):
    folder, failures = photos(1), []
    for name in ("000/._1.png", "000/Thumbs.db", "000/@eaDir/1.png", "__MACOSX/000/1.png", ".trash/1.png", "notes.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("not a photo")
    (folder / "000" / "up").symlink_to(folder)
    assert len(embedders.embed(folder, toy.folder, on_failure=failures.append)) == 2
    assert failures == []


def test_a_folder_lists_its_failures_and_carries_on(toy, photos, caplog):
    folder, failures = photos(2), []
    toy.draw().save(folder / "000" / "wall.png")
    (folder / "000" / "cut.png").write_bytes((folder / "000" / "1.png").read_bytes()[:200])
    (folder / "001" / "gone.jpg").symlink_to("nowhere")
    (folder / "001" / "camera.NEF").touch()
    os.mkfifo(folder / "001" / "pipe.jpg")
    with (folder / "001" / "film.png").open("wb") as file:
        file.truncate(captures.MAX_FILE_BYTES + 1)
    (folder / "nobody").mkdir()
    shutil.copy(folder / "000" / "1.png", folder / "loose.png")
    (folder / "bad\nname").mkdir()
    shutil.copy(folder / "000" / "1.png", folder / "bad\nname" / "odd.png")
    people = embedders.embed(folder, toy.folder, on_failure=failures.append)
    assert people.subjects.tolist() == ["000", "000", "001", "001"]
    expected = {
        "wall.png": "No face",
        "cut.png": "truncated",
        "gone.jpg": "Cannot read",
        "camera.NEF": "raw file",
        "pipe.jpg": "not a file",
        "film.png": "too large",
        "nobody": "holds no photo",
        "loose.png": "nobody's subfolder",
        "odd.png": "control character",
    }
    assert sorted(failure.path.name for failure in failures) == sorted(expected)
    for failure in failures:
        assert expected[failure.path.name] in failure.reason
        assert failure.path.name in failure.reason
        assert failure.reason.isprintable()
    assert {failure.path.name: failure.code for failure in failures} == {
        **dict.fromkeys(["wall.png", "nobody"], "no_face"),
        **dict.fromkeys(["cut.png", "gone.jpg", "pipe.jpg"], "unreadable"),
        **dict.fromkeys(["loose.png", "odd.png"], "no_subject"),
        "camera.NEF": "unsupported",
        "film.png": "too_large",
    }
    embedders.embed(folder, toy.folder)
    assert caplog.messages == [f"Skipped: {failure}" for failure in failures]


def test_a_list_of_paths_never_loses_a_row_quietly(toy, photos):
    folder = photos(1)
    with pytest.raises(errors.CaptureError, match=r"Cannot read .*3\.png"):
        embedders.embed([folder / "000" / "1.png", folder / "000" / "3.png"], toy.folder)


def test_nothing_to_embed_is_an_error(toy, tmp_path):
    for paths, message in [([], "empty"), (tmp_path, "no photos"), (tmp_path / "x", "no file"), ([b"\xff"], "paths")]:
        with pytest.raises(errors.InputError, match=message):
            embedders.embed(paths, toy.folder)
    toy.draw().save(tmp_path / "wall.png")
    with pytest.raises(errors.CaptureError, match="None of the 1 files"):
        embedders.embed(tmp_path, toy.folder)


def test_scans_and_photos_are_never_mixed(toy, photos):
    folder = photos(1)
    (folder / "000" / "head.OBJ").touch()
    assert [capture.path.name for capture in captures.list_folder(folder, None)[0]] == ["head.OBJ"]
    assert len(embedders.embed(folder, toy.folder)) == 2
    with pytest.raises(errors.CaptureError, match=r"is a 3D scan, but the model .* takes photos"):
        embedders.embed([folder / "000" / "head.OBJ"], toy.folder)


def test_an_interrupted_batch_resumes_and_redoes_only_what_changed(toy, photos, tmp_path, embedded):
    folder, checkpoint = photos(3), tmp_path / "progress"
    toy.draw().save(folder / "002" / "0.png")

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        embedders.embed(folder, toy.folder, on_failure=interrupt, checkpoint=checkpoint)
    assert checkpoint.stat().st_mode & 0o077 == 0
    toy.draw((9, 64, 32, 128)).save(folder / "000" / "1.png")
    resumed = embedders.embed(folder, toy.folder, checkpoint=checkpoint)
    assert embedded[-1] == ["000/1.png", "002/0.png", "002/1.png", "002/2.png"]
    np.testing.assert_array_equal(resumed.vectors, embedders.embed(folder, toy.folder).vectors)


def test_a_checkpoint_is_not_reused_by_another_model(toy, photos, tmp_path, embedded):
    folder = photos(1)
    for model in (toy.folder, toy.folder, toy.model(tmp_path / "other.onnx", seed=1)):
        embedders.embed(folder, model, checkpoint=tmp_path / "progress")
    assert list(map(len, embedded)) == [2, 0, 2]


def test_a_file_that_is_no_checkpoint_is_left_alone(toy, photos, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work" * 100)
    with pytest.raises(errors.StorageError, match=r"thesis\.txt"):
        embedders.embed(photos(1), toy.folder, checkpoint=tmp_path / "thesis.txt")
    assert (tmp_path / "thesis.txt").read_text() == "years of work" * 100


def test_a_reason_code_is_the_same_when_a_batch_resumes(toy, picture, tmp_path):
    toy.draw().save(wall := tmp_path / "wall.png")
    for _ in range(2):
        with pytest.raises(errors.CaptureError) as refusal:
            embedders.embed([picture, wall], toy.folder, checkpoint=tmp_path / "progress")
        assert refusal.value.code == "no_face"
