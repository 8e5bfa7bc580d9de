"""Decoding of image files, and resizing of pixel arrays to one small shape."""

import math
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from nearkin.data.read_advice import LIMIT_ADVICE
from nearkin.errors import InputError, require_extra
from nearkin.kernels.threads import map_slices, resolve_thread_count

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

lazy from PIL import Image, ImageOps, ImageStat

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".pgm", ".ppm", ".pbm"),
)
THUMBNAIL_SIDE = 32  # An image with more pixels than a square of this side is resized to that square.
MAX_DECODED_PIXELS = 64_000_000
_DECODERS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF")
_FILES_PER_BATCH = 256
_MAX_CONVERTED_PIXELS = 2**24  # A larger image is shrunk in strips, since each conversion makes a copy.
_STRIP_ROWS = 16  # Of the shrunken image.
_MAX_LUMINANCE_ON_WHITE = 224

# By absolute path. The fit decodes an image after `nearkin.read`, which was given the factor, has returned.
_limit_factors: dict[str, float] = {}


def set_limit_factor(paths: Iterable[str], limit_factor: float) -> None:
    """Multiply the pixel limit of these files."""
    if limit_factor != 1 or _limit_factors:
        _limit_factors.update(dict.fromkeys(map(os.path.abspath, paths), limit_factor))


def read_images(paths: list[str]) -> list[np.ndarray]:
    """Decode each file to a thumbnail of shape (height, width, channels).

    The dtype is uint8, unless the file has more than 8 bits a sample. Then it is int32 or float32, with the
    file's own intensities.
    """

    def read_batch(batch: slice) -> list[np.ndarray]:
        return [_read_image(path) for path in paths[batch]]

    batches = map_slices(
        read_batch, len(paths), _FILES_PER_BATCH, resolve_thread_count(None), "Reading images"
    )
    return [pixels for batch in batches for pixels in batch]


def find_intensity_range(images: Sequence[np.ndarray]) -> list[float] | None:
    """Return the black and white levels of the thumbnails with more than 8 bits, or None if there are none.

    Such a file seldom fills its dtype's range. All share one range, so that brightness stays comparable.
    """
    deep_images = [pixels for pixels in images if pixels.dtype != np.uint8]
    if not deep_images:
        return None
    black, white = (
        min(float(pixels.min()) for pixels in deep_images),
        max(float(pixels.max()) for pixels in deep_images),
    )
    if len(deep_images) < len(images):  # In the 8-bit images, 0 is black.
        black = min(black, 0)
    return [black, white if white > black else black + 1]


def quantize_pixels(pixels: np.ndarray, intensity_range: Sequence[float] | None) -> np.ndarray:
    """Convert a thumbnail to uint8. Without `intensity_range`, assume the usual range of its dtype."""
    if pixels.dtype == np.uint8:
        return pixels
    black, white = intensity_range or (
        0,
        65535 if pixels.dtype.kind == "i" else 1 if pixels.max() <= 1 else 255,
    )
    return np.rint(((pixels.astype(np.float64) - black) * (255 / (white - black))).clip(0, 255)).astype(
        np.uint8
    )


def get_thumbnail_size(height: int, width: int) -> tuple[int, int]:
    return (height, width) if height * width <= THUMBNAIL_SIDE**2 else (THUMBNAIL_SIDE, THUMBNAIL_SIDE)


def resize_pixels(pixels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Convert one uint8 image to `shape`, which is (height, width, channels)."""
    if pixels.shape == tuple(shape):
        return pixels
    _require_pillow()
    return _convert_image(_wrap_pixels(pixels), shape)


def get_file_version(path: str) -> tuple[int, int, int]:
    """Return numbers that change whenever the image file does."""
    if not os.path.isfile(path):
        raise InputError(f"There is no image file {path!r}. Correct the path, or remove that row.")
    status = os.stat(path)
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def load_rgb_image(cell: str | np.ndarray, min_side: int) -> PillowImage:
    """Return a file or uint8 pixels in 8-bit color. A large file may be reduced, down to `min_side`."""
    _require_pillow()
    if isinstance(cell, np.ndarray):
        return _flatten_image(_wrap_pixels(cell), "RGB")
    with _decode_image(cell, _get_pixel_limit(cell), min_side) as image:
        if _has_deep_samples(image):
            pixels = np.asarray(_convert_to_float(image))
            image = Image.fromarray(quantize_pixels(pixels, find_intensity_range([pixels])))
        return _flatten_image(image, "RGB")


def _get_pixel_limit(path: str) -> float:
    return MAX_DECODED_PIXELS * _limit_factors.get(os.path.abspath(path), 1)


def _read_image(path: str) -> np.ndarray:
    return _decode_thumbnail(os.path.abspath(path), _get_pixel_limit(path), get_file_version(path))


@lru_cache(maxsize=1 << 16)  # At most 270 MB. Each fold of an evaluation reads the same files.
def _decode_thumbnail(path: str, max_pixels: float, file_version: tuple[int, int, int]) -> np.ndarray:
    _require_pillow()
    with _decode_image(path, max_pixels, 4 * THUMBNAIL_SIDE) as image:
        pixels = _make_thumbnail(image)
    is_grayscale = (pixels == pixels[..., :1]).all()
    return pixels[..., :1].copy() if is_grayscale else pixels


@contextmanager
def _decode_image(path: str, max_pixels: float, min_side: int) -> Iterator[PillowImage]:
    """Yield the upright image. Pillow decodes it on first use, so errors in the block are reported too."""
    try:
        with open(path, "rb") as file:
            image = _open_image(file)
            image.draft(None, (min_side, min_side))  # A large JPEG can be decoded at an eighth of its size.
            if image.width * image.height > max_pixels:
                raise InputError(
                    f"The image {path!r} decodes to {image.width:,} × {image.height:,} pixels, and the pixel "
                    f"limit is {max_pixels:,.0f}. {LIMIT_ADVICE}"
                )
            ImageOps.exif_transpose(image, in_place=True)
            yield _shrink_large_image(image)
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Cannot read the image {path!r}: {error}. Replace it, or remove that row."
        ) from None


def _open_image(file: BinaryIO) -> PillowImage:
    """Like `Image.open`, without its own pixel limit, which is process-wide and ignores JPEG's draft mode."""
    prefix = file.read(16)
    Image.preinit()
    for decoder in _DECODERS:
        if decoder not in Image.OPEN:
            Image.init()
        factory, accepts_prefix = Image.OPEN[decoder]
        if accepts_prefix and accepts_prefix(prefix) is True:
            file.seek(0)
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                return factory(file, "")
    raise ValueError("it is not an image")


def _has_deep_samples(image: PillowImage) -> bool:
    return image.mode.startswith(("I", "F"))


def _convert_to_float(image: PillowImage) -> PillowImage:
    return Image.fromarray(np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0))


def _shrink_large_image(image: PillowImage) -> PillowImage:
    if image.width * image.height <= _MAX_CONVERTED_PIXELS:
        return image
    factor = math.ceil(math.sqrt(4 * image.width * image.height / _MAX_CONVERTED_PIXELS))
    mode = "F" if image.mode == "F" else "I" if _has_deep_samples(image) else "RGBA"
    shrunken = Image.new(mode, (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for top in range(0, image.height, _STRIP_ROWS * factor):
        strip = image.crop((0, top, image.width, min(top + _STRIP_ROWS * factor, image.height)))
        shrunken.paste(strip.convert(mode).reduce(factor), (0, top // factor))
    return shrunken


def _make_thumbnail(image: PillowImage) -> np.ndarray:
    height, width = get_thumbnail_size(image.height, image.width)
    if not _has_deep_samples(image):
        return _convert_image(image, (height, width, 1 if Image.getmodebase(image.mode) == "L" else 3))
    pixels = np.asarray(_convert_to_float(image).resize((width, height), Image.Resampling.BILINEAR))[
        ..., None
    ]
    return pixels if image.mode == "F" else np.rint(pixels).clip(-(2**31), 2**31 - 128).astype(np.int32)


def _convert_image(image: PillowImage, shape: Sequence[int]) -> np.ndarray:
    height, width, channel_count = shape
    image = _flatten_image(image, "L" if channel_count == 1 else "RGB")
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)


def _wrap_pixels(pixels: np.ndarray) -> PillowImage:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _flatten_image(image: PillowImage, mode: str) -> PillowImage:
    return (_fill_transparency(image.convert("RGBA")) if image.has_transparency_data else image).convert(mode)


def _fill_transparency(image: PillowImage) -> PillowImage:
    """Composite on white, or on black if the visible pixels are so light that they would vanish."""
    alpha = image.getchannel("A")
    if alpha.getextrema() == (255, 255):
        return image
    visible = ImageStat.Stat(image.convert("L"), alpha)
    is_light = visible.sum[0] > _MAX_LUMINANCE_ON_WHITE * visible.count[0]
    return Image.alpha_composite(Image.new("RGBA", image.size, "black" if is_light else "white"), image)


def _require_pillow() -> None:
    with require_extra("images", "Reading or resizing images"):
        import PIL.Image  # noqa: F401
