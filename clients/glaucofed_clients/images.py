"""Decoding images within limits, and making copies that hold nothing but the picture."""

import hashlib
import io
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageStat, UnidentifiedImageError

from glaucofed_common.errors import InputError

MAX_IMAGE_BYTES = 256 * 2**20
MAX_PIXELS = 64_000_000

# Pillow warns of damaged metadata, which is dropped anyway, and of sizes that the limit here refuses.
warnings.filterwarnings("ignore", module="PIL")

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_JFIF, _ADOBE, _COMMENT, _END = 0xE0, 0xEE, 0xFE, 0xD9


@dataclass(frozen=True)
class Picture:
    """An image as the store knows it. The name follows from the pixels alone."""

    name: str
    width: int
    height: int
    red: float  # median levels, from 0 to 255: they tell of the camera, and little of the disc
    green: float
    blue: float


def check_pixels(width: int, height: int, name: object) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{name}: {width} x {height} pixels is over the limit of {MAX_PIXELS:,}; scale it down")


def decode_image(file: Path | bytes, *, name: object = None, at_least: int | None = None) -> Image.Image:
    """A JPEG, PNG or TIFF file as an upright 8-bit image without metadata, in mode "L" or "RGB".

    With `at_least`, a large JPEG is decoded several times as fast, at a size whose sides are no shorter than that.
    """
    name = name or (file if isinstance(file, Path) else "image")
    try:
        size = file.stat().st_size if isinstance(file, Path) else len(file)
        if size > MAX_IMAGE_BYTES:
            raise InputError(f"{name}: {size:,} bytes is over the limit of {MAX_IMAGE_BYTES:,} for an image")
        with Image.open(file if isinstance(file, Path) else io.BytesIO(file), formats=["JPEG", "PNG", "TIFF"]) as image:
            check_pixels(*image.size, name)
            if at_least:
                image.draft(None, (at_least, at_least))
            return eight_bits(ImageOps.exif_transpose(image))
    except FileNotFoundError:
        raise InputError(f"{name}: there is no such file") from None
    except UnidentifiedImageError:
        raise InputError(f"{name}: not a JPEG, PNG or TIFF image, or a damaged one; export it again") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name}: it has more than the limit of {MAX_PIXELS:,} pixels; scale it down") from None
    except (OSError, ValueError, SyntaxError, TypeError, EOFError) as error:
        raise InputError(f"{name}: the image cannot be read ({error}); export it again") from None


def eight_bits(image: Image.Image) -> Image.Image:
    """Grey or RGB. Deeper levels are stretched over 0 to 255, and what is transparent turns black."""
    if image.mode.startswith(("I", "F")):
        levels = np.nan_to_num(np.asarray(image, dtype=np.float32)).clip(min=0)
        image = Image.fromarray((levels * (255 / (levels.max() or 1))).round().astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    image = image if image.mode == mode else image.convert(mode)
    image.info = {}
    return image


def clean_copy(file: Path | bytes, name: object = None) -> tuple[Picture, bytes]:
    """An image without its metadata, and with every pixel as it was: a JPEG is never compressed again."""
    image = decode_image(file, name=name)
    content = file.read_bytes() if isinstance(file, Path) else file
    if content.startswith(b"\xff\xd8"):
        with Image.open(io.BytesIO(content)) as original:
            if original.mode == image.mode and original.getexif().get(ExifTags.Base.Orientation, 1) == 1:
                return _describe(image, "jpg"), _bare_jpeg(content)
    return lossless_copy(image)


def lossless_copy(image: Image.Image) -> tuple[Picture, bytes]:
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    return _describe(image, "png"), content.getvalue()


def _describe(image: Image.Image, suffix: str) -> Picture:
    digest = hashlib.sha256(f"{image.mode}{image.size}".encode())
    digest.update(image.tobytes())
    red, green, blue = ImageStat.Stat(image.reduce(max(1, min(image.size) // 32)).convert("RGB")).median
    return Picture(f"{digest.hexdigest()[:32]}.{suffix}", *image.size, red, green, blue)


def _bare_jpeg(content: bytes) -> bytes:
    """Only the segments that decoding needs: no Exif, XMP, comment, thumbnail or trailer."""
    kept, position = [content[:2]], 2
    while (marker := _JPEG_MARKER.search(content, position)) and marker[0][1] != _END:
        start, code = marker.start(), marker[0][1]
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        if code == 0xDA:  # a scan runs on to the next marker
            following = _JPEG_MARKER.search(content, end)
            end = following.start() if following else len(content)
        segment = content[start:end]
        if code == _JFIF and segment[4:9] == b"JFIF\0":  # this and the next tell the colour space
            kept.append(b"\xff\xe0\x00\x10" + segment[4:16] + b"\0\0")
        elif code == _ADOBE and segment[4:9] == b"Adobe":
            kept.append(b"\xff\xee\x00\x0e" + segment[4:16])
        elif not (0xE0 <= code <= 0xEF or code == _COMMENT):
            kept.append(segment)
        position = end
    return b"".join(kept) + b"\xff\xd9"
