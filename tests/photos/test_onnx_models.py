import json
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceveil import embedders, errors
from faceveil.embedders.photo.onnx_recogniser import LANDMARKS
from faceveil.embeddings import unit


def test_a_face_gives_the_same_vector_wherever_it_is_and_however_large(toy, tmp_path):
    toy.draw((1, 64, 32, 128)).save(tmp_path / "a.png")
    toy.draw((1, 176, 96, 64)).save(tmp_path / "moved.png")
    toy.draw((1, 512, 256, 512), size=(2560, 1600)).save(tmp_path / "large.png")
    toy.draw((2, 64, 32, 128)).save(tmp_path / "other.png")
    vectors = unit(embedders.embed(sorted(tmp_path.glob("*.png")), toy.folder).vectors)
    large, moved, other = vectors[1:] @ vectors[0]
    assert min(large, moved) > 0.98
    assert other < 0.8


def test_a_close_up_too_large_for_the_detector_is_found_at_half_size(toy, tmp_path):
    toy.draw((1, 128, 64, 256), size=(640, 480)).save(tmp_path / "close.png")
    assert len(embedders.embed(tmp_path / "close.png", toy.folder)) == 1


def test_no_face_and_several_faces_are_errors_and_the_largest_is_a_choice(toy, picture, tmp_path):
    toy.draw().save(tmp_path / "none.png")
    toy.draw((2, 240, 160, 64), (1, 32, 32, 128)).save(tmp_path / "two.png")
    with pytest.raises(errors.CaptureError, match=r"No face found in .*none\.png"):
        embedders.embed([tmp_path / "none.png"], toy.folder, largest_face=True)
    with pytest.raises(errors.CaptureError, match=r"Found 2 faces in .*two\.png.*--largest-face") as refusal:
        embedders.embed([tmp_path / "two.png"], toy.folder)
    assert refusal.value.code == "several_faces"
    chosen, alone = embedders.embed([tmp_path / "two.png", picture], toy.folder, largest_face=True).vectors
    np.testing.assert_allclose(chosen, alone, atol=0.02)


def test_alignment_and_scaling_equal_opencvs_own_sface_pipeline(toy, tmp_path):
    network = toy.model(tmp_path / "face_recognition_sface.onnx")
    pixels = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (200, 240, 3), dtype=np.uint8), (0, 0), 2)
    face = np.array([[50, 40], [170, 180], [80, 90], [135, 80], [112, 118], [95, 150], [140, 143]], np.float32)
    theirs = cv2.FaceRecognizerSF.create(str(network), "")
    expected = theirs.feature(theirs.alignCrop(pixels[..., ::-1].copy(), np.append(face, np.float32(1))[None]))
    ours = embedders.load_model(network).network.recogniser
    np.testing.assert_allclose(ours.describe(ours.align(pixels, face)), expected[0], atol=0.5)


@given(st.floats(-np.pi, np.pi), st.floats(0.8, 4))
def test_alignment_undoes_any_rotation_and_scale(toy, angle, scale):
    points = (LANDMARKS - (56 + 70j)) * scale * np.exp(1j * angle) + (200 + 180j)
    rows, columns = np.mgrid[:400, :400]
    spot = 255 * np.exp(-(np.abs(columns + 1j * rows - points[0]) ** 2) / (3 * scale) ** 2)
    face = np.vstack([np.zeros((2, 2)), np.column_stack([points.real, points.imag])])
    crop = embedders.load_model(toy.folder).network.recogniser.align(np.dstack([spot] * 3).astype(np.uint8), face)
    centre = np.average(columns[:112, :112] + 1j * rows[:112, :112], weights=crop[..., 0])
    assert abs(centre - LANDMARKS[0]) < 0.1


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("w600k_r50", None, lambda rgb: (rgb - 127.5) / 127.5),
        ("ElasticFace-Cos", None, lambda rgb: (rgb - 127.5) / 127.5),
        ("glint_cosface_r100", None, lambda rgb: (rgb - 127.5) / 127.5),
        ("MagFace_iresnet100", None, lambda rgb: rgb[::-1] / 255),
        ("face_recognition_sface_2021dec", None, lambda rgb: rgb),
        ("magface", {"channels": "bgr", "mean": 128, "scale": 64}, lambda rgb: (rgb[::-1] - 128) / 64),
    ],
)
def test_each_family_gets_its_channel_order_and_scaling(toy, tmp_path, name, settings, expected):
    network = toy.model(tmp_path / f"{name}.onnx")
    if settings:
        (tmp_path / f"{name}.input.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    colour = np.array([200, 90, 30], np.uint8)
    vector = embedders.load_model(network).network.recogniser.describe(np.tile(colour, (112, 112, 1)))
    projection = np.random.default_rng(0).normal(size=(147, 32))
    np.testing.assert_allclose(vector, np.repeat(expected(colour.astype(float)), 49) @ projection, atol=0.01)


@pytest.mark.parametrize("export", [{"scales_input": True}, {"channels_last": True}, {"dtype": np.float16}])
def test_other_exports_of_one_network_give_its_vectors(toy, picture, tmp_path, export):
    vectors = embedders.embed(picture, toy.model(tmp_path / "model.onnx", **export)).vectors
    np.testing.assert_allclose(vectors, embedders.embed(picture, toy.folder).vectors, atol=0.02)


@pytest.mark.parametrize("text", ["{", "[]", '{"channels": "GRB", "mean": 0, "scale": 1}', '{"channels": "RGB"}'])
def test_bad_input_settings_are_refused_with_an_example(toy, tmp_path, text):
    (tmp_path / "model.input.json").write_text(text)
    with pytest.raises(errors.FormatError, match="must read like"):
        embedders.load_model(toy.model(tmp_path / "model.onnx"))


def test_files_that_are_not_the_models_they_should_be_are_named(toy, tmp_path):
    network, detector = toy.model(tmp_path / "model.onnx"), tmp_path / "face_detection_yunet.onnx"
    shutil.copy(network, detector)
    with pytest.raises(errors.FormatError, match=r"yunet\.onnx as YuNet"):
        embedders.load_model(network)
    shutil.copy(toy.folder / detector.name, network)
    with pytest.raises(errors.FormatError, match="112 x 112"):
        embedders.load_model(network)
    network.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(errors.FormatError, match=r"model\.onnx is damaged"):
        embedders.load_model(network)
