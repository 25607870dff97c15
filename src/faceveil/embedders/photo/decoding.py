"""A photo's bytes as upright 8-bit RGB, as a viewer shows it."""

import importlib
import io
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageFile

from faceveil._runtime.forks import PerProcess
from faceveil.errors import CaptureError

MAX_PIXELS = 120_000_000
MAX_JPEG_PIXELS = 210_000_000  # higher, because JPEG can be decoded straight to a fraction of its size

_ENOUGH_JPEG_PIXELS = 8_000_000
# Pillow knows many more, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PILLOW_SETTINGS = PerProcess(threading.Lock)


def decode(content: bytes, name: str) -> Image.Image:
    """The first frame of a photo. A JPEG of over 32 megapixels comes at a half or a quarter of its width."""
    with _strict_pillow():
        try:
            image = Image.open(io.BytesIO(content), formats=_formats(content, name))
            pixels = image.width * image.height
            if pixels > (MAX_JPEG_PIXELS if image.format in ("JPEG", "MPO") else MAX_PIXELS):
                raise Image.DecompressionBombError
            image.draft(None, size_within(image, _ENOUGH_JPEG_PIXELS))
            image.load()
            turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
            return _rgb(image if turn is None else image.transpose(turn))
        except CaptureError:
            raise
        except Image.DecompressionBombError:
            raise CaptureError(
                f"{name} is too large: faceveil takes up to {MAX_JPEG_PIXELS // 10**6} megapixels as JPEG "
                f"and {MAX_PIXELS // 10**6} in other formats. Scale it down.",
                "too_large",
            ) from None
        except Image.UnidentifiedImageError:
            raise CaptureError(
                f"{name} is damaged, or not a photo in a known format. Save it again as JPEG, PNG or WebP."
            ) from None
        except Exception:  # each of Pillow's decoders has its own errors for bad bytes
            raise CaptureError(f"{name} is truncated or damaged. Copy it again from the original.") from None


def size_within(image: Image.Image, pixels: int) -> tuple[int, int]:
    """The image's width and height, scaled down if need be to cover at most about `pixels`."""
    scale = min(1, math.sqrt(pixels / (image.width * image.height)))
    return max(1, int(image.width * scale)), max(1, int(image.height * scale))


@contextmanager
def _strict_pillow() -> Iterator[None]:
    """Pillow's settings are global, and importing face_recognition makes it accept truncated files."""
    with _PILLOW_SETTINGS.get(), warnings.catch_warnings(action="ignore"):
        before = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
        ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = False, MAX_PIXELS
        try:
            yield
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = before


def _formats(content: bytes, name: str) -> tuple[str, ...]:
    if content[4:8] != b"ftyp" or content[8:12] not in _HEIF_BRANDS or b"avif" in content[12:32]:
        return _FORMATS
    try:
        importlib.import_module("pillow_heif").register_heif_opener()
    except ImportError:
        raise CaptureError(
            f"{name} is a HEIC photo, which needs a plug-in. Run pip install pillow-heif, or save the photo as JPEG.",
            "unsupported",
        ) from None
    return ("HEIF",)


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip deep greys at 255. Sensors often fill only the low bits of their 16.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        brightest = values.max()
        white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if brightest < 2**bits), brightest)
        image = Image.fromarray(np.rint(values.clip(0, white) * (255 / white)).astype(np.uint8))
    elif image.mode == "CMYK" and (inks := image.info.get("icc_profile", b""))[16:20] == b"CMYK":
        from PIL import ImageCms

        screen = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(inks), screen, outputMode="RGB") or image
    elif image.has_transparency_data:
        # What lies under transparent pixels is not part of the picture.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
