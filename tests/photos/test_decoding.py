import io
import struct
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from faceveil.embedders.photo.decoding import decode
from faceveil.errors import CaptureError

ROWS, COLUMNS = np.mgrid[:48, :64]
PICTURE = Image.fromarray(np.dstack([ROWS * 5, COLUMNS * 4, 255 - ROWS * 2 - COLUMNS * 2]).astype(np.uint8))
GREY = PICTURE.convert("L")
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF"]


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def distance(content, expected=PICTURE):
    return np.abs(np.asarray(decode(content, "photo"), float) - np.asarray(expected.convert("RGB"))).mean()


def orientation_tag(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_gives_the_picture(kind):
    assert distance(saved(PICTURE, kind)) < 5


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_comes_upright(kind, orientation):
    stored = PICTURE.copy()
    stored.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    stored = Image.fromarray(np.asarray(ImageOps.exif_transpose(stored)))
    assert distance(saved(stored, kind, exif=orientation_tag(orientation))) < 3


@pytest.mark.parametrize("exif", [orientation_tag(0), orientation_tag(99), b"Exif\0\0MM\0*\0\0\0\x08\xff\xffcut"])
def test_broken_exif_does_not_cost_the_photo(exif):
    assert distance(saved(PICTURE, "JPEG", exif=exif)) < 3


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG")])
def test_colour_modes_give_the_picture(mode, kind):
    assert distance(saved(PICTURE.quantize() if mode == "P" else PICTURE.convert(mode), kind)) < 5


@pytest.mark.parametrize(
    ("white", "dtype", "kind"),
    [
        (255, "u1", "PNG"),
        (65535, "<u2", "PNG"),
        (65535, ">u2", "TIFF"),
        (65535, "<u2", "PPM"),
        (4095, "<u2", "PNG"),
        (1, "f4", "TIFF"),
    ],
)
def test_greys_of_any_depth_keep_their_tones(white, dtype, kind):
    deep = Image.fromarray((np.asarray(GREY) * (white / 255)).astype(dtype))
    assert distance(saved(deep, kind), GREY) < 0.01


def test_16_bit_colour_gives_the_picture():
    cv2 = pytest.importorskip("cv2")
    assert distance(cv2.imencode(".png", np.asarray(PICTURE)[..., ::-1].astype(np.uint16) * 257)[1].tobytes()) == 0


def test_what_is_transparent_is_not_seen():
    hidden = PICTURE.copy()
    hidden.putalpha(0)
    assert distance(saved(hidden, "PNG"), Image.new("RGB", PICTURE.size, "white")) == 0


@pytest.mark.parametrize("kind", FORMATS)
def test_truncated_files_are_refused_even_where_another_library_allowed_them(kind, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    content = saved(PICTURE.resize((256, 192)), kind)
    with pytest.raises(CaptureError, match=r"cut\.jpg is .*damaged"):
        decode(content[: len(content) * 2 // 3], "cut.jpg")
    assert ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("side", [11_000, 20_000, 2**31 - 1])
def test_an_oversized_png_is_refused_from_its_header(side):
    content, header = saved(PICTURE, "PNG"), b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    with pytest.raises(CaptureError, match=r"too large.*megapixels"):
        decode(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:], "huge.png")


def test_a_200_megapixel_jpeg_is_decoded_small_and_a_larger_one_is_refused():
    content = saved(Image.new("L", (16320, 12240)), "JPEG")
    assert decode(content, "phone.jpg").size == (4080, 3060)
    with pytest.raises(CaptureError, match="too large"):
        decode(content.replace(struct.pack(">HH", 12240, 16320), struct.pack(">HH", 15000, 15000), 1), "huge.jpg")


@pytest.mark.parametrize("content", [b"", b"<html>", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"])
def test_other_files_are_not_photos(content):
    with pytest.raises(CaptureError, match="not a photo"):
        decode(content, "photo.jpg")


def test_heic_without_its_plug_in_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(CaptureError, match="pip install pillow-heif"):
        decode(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "renamed.jpg")


def test_heic_comes_upright_with_its_plug_in():
    pytest.importorskip("pillow_heif").register_heif_opener()
    assert distance(saved(PICTURE, "HEIF", quality=90)) < 3
    assert distance(saved(PICTURE.rotate(90, expand=True), "HEIF", quality=90, exif=orientation_tag(6).tobytes())) < 3


@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=4))
def test_any_damage_gives_a_picture_or_a_clear_error(kind, changes):
    content = bytearray(saved(PICTURE, kind))
    for position, value in changes:
        content[position % len(content)] = value
    try:
        assert decode(bytes(content), "photo").mode == "RGB"
    except CaptureError as error:
        assert str(error).startswith("photo is ")
