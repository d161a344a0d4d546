"""Decoding JPEG, PNG and WebP.

simplejpeg decodes JPEG straight into reused memory, a third faster than Pillow, which does the rest. The core resizes:
Pillow takes as long for that as for decoding, and OpenCV would add 170 MB and a thread pool of its own.
"""

import importlib
import io
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from aiorecords._native import arrays, core
from aiorecords.arguments import validate_count
from aiorecords.errors import ArgumentError, ArgumentTypeError, BatchError, MissingExtraError, ParseError
from aiorecords.runtime.cores import usable_cores
from aiorecords.versioning import versioned

Pixels: TypeAlias = NDArray[np.uint8]

MAX_PIXELS = 1 << 26
MAX_RESIZED_PIXELS = 1 << 30
MAX_RESIZED_SIDE = 1 << 24
"""As in kernels/resize.h."""

_ENCODED = (bytes, bytearray, memoryview)
_BYTES_PER_THREAD = 64 << 10
_JPEG_SPACES = {1: "GRAY", 3: "RGB", 4: "RGBA"}
_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe"
"""A JPEG that has it stores its inks inverted."""
_PILLOW_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# libjpeg only warns of these, and fills in grey for what is lost.
_JPEG_CORRUPTION = re.compile("premature end|bad huffman code|bad arithmetic code|instead of RST", re.IGNORECASE)


@versioned("decode_image", 1)
def decode_image(
    data: Any,
    size: Sequence[int] | None = None,
    channels: int = 3,
    *,
    max_pixels: int = MAX_PIXELS,
    threads: int | None = None,
) -> Pixels:
    """A JPEG, PNG or WebP image as a uint8 array of shape (height, width, channels).

    A list or array of images gives one array with their dimensions in front. It is decoded on up to `threads` threads
    (by default one for each core), which end with the call. Needs the `image` extra.

    `size` is the (height, width) to resize to, bilinearly as `tf.image.resize` does. `channels` is 1 (grey), 3 (RGB),
    4 (RGBA), or 0 for those that the image has. An image of more than `max_pixels` is refused before it is decoded.
    Without `size`, the images of a batch must have one shape. A truncated or corrupt image is a `ParseError`.

    >>> import io, PIL.Image
    >>> png = io.BytesIO()
    >>> PIL.Image.new("RGB", (64, 48), "red").save(png, "PNG")
    >>> ar.decode_image(png.getvalue()).shape
    (48, 64, 3)
    >>> ar.decode_image([png.getvalue()] * 2, size=(8, 8), channels=1).shape
    (2, 8, 8, 1)
    """
    decoder = ImageDecoder(size, channels, max_pixels, threads)
    if isinstance(data, np.ndarray):
        batch = decoder.decode_batch(data.ravel().tolist())
        return batch.reshape(data.shape + batch.shape[1:])
    return decoder.decode_batch(data) if isinstance(data, list | tuple) else decoder.decode(_checked(data))


@dataclass(frozen=True)
class ImageDecoder:
    size: Sequence[int] | None
    channels: int
    max_pixels: int
    threads: int | None
    like_tensorflow: bool = False
    """Whether to read BMP too, and JPEG with the transform and the rounding of `tf.image.decode_image`."""

    def __post_init__(self) -> None:
        validate_count(self, "max_pixels", least=1)
        validate_count(self, "channels", least=0)
        if self.threads is not None:
            validate_count(self, "threads", least=1)
        if self.channels not in (0, 1, 3, 4):
            raise ArgumentError(f"channels must be 1, 3, 4, or 0 for those of the image, not {self.channels}.")
        if self.size is not None:
            object.__setattr__(self, "size", _checked_size(self.size))
        for module in ("simplejpeg", "PIL.Image"):
            try:
                importlib.import_module(module)
            except ImportError as error:
                raise MissingExtraError(f"decode_image needs {module}: pip install 'aiorecords[image]'") from error

    def decode(self, data: Any, index: int | None = None, out: Pixels | None = None) -> Pixels:
        """The image, in `out` if that is given and has the right shape."""
        try:
            pixels = self._from_jpeg(data) if bytes(data[:3]) == b"\xff\xd8\xff" else None
            if pixels is None:
                pixels = self._from_pillow(data)
            shape = (*(self.size or pixels.shape[:2]), pixels.shape[2])
            if out is None or out.shape != shape:
                out = arrays.empty(shape, np.uint8)
            if pixels.shape == shape:
                out[...] = pixels
            else:
                core.resize_image(pixels, out)
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders fail with many types, SyntaxError among them.
            where = "the image" if index is None else f"image {index} of the batch"
            raise ParseError(f"Cannot decode {where} ({len(data)} bytes): {error}", record=index) from error
        return out

    def decode_batch(self, images: Sequence[Any]) -> Pixels:
        encoded_bytes = sum(map(len, map(_checked, images)))
        # The shape of the first image is that of all. Waiting for it would idle the other cores, so only if need be.
        if (self.size and self.channels) or not images:
            shape = (*(self.size or (0, 0)), self.channels)
        else:
            shape = self.decode(images[0], 0).shape
        batch = arrays.empty((len(images), *shape), np.uint8)

        def fill(index: int) -> None:
            if (found := self.decode(images[index], index, batch[index]).shape) != shape:
                raise BatchError(
                    f"Image {index} of the batch has the shape {found}, but the first has {shape}. "
                    "Pass size and channels, or decode each image before batching."
                )

        thread_count = min(self.threads or usable_cores(), len(images), 1 + encoded_bytes // _BYTES_PER_THREAD)
        _for_each(fill, len(images), thread_count)
        return batch

    def _from_jpeg(self, data: Any) -> Pixels | None:
        """Decode with simplejpeg. None for the unusual kinds of JPEG that need Pillow."""
        import simplejpeg

        try:
            height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        except (ValueError, KeyError):
            return None
        self._check_pixels(height, width)
        is_cmyk = space in ("CMYK", "YCCK")
        if is_cmyk and not (self.like_tensorflow and self.channels == 3 and _ADOBE_MARKER in data):
            return None
        channels = 4 if is_cmyk else self.channels or (1 if space == "Gray" else 3)
        pixels = arrays.empty((height, width, channels), np.uint8)
        space = "CMYK" if is_cmyk else _JPEG_SPACES[channels]
        try:
            simplejpeg.decode_jpeg(data, space, fastdct=self.like_tensorflow, buffer=pixels)
        except ValueError as error:
            if _JPEG_CORRUPTION.search(str(error)):
                raise
            return None
        return (pixels[..., :3].astype(np.uint16) * pixels[..., 3:] // 255).astype(np.uint8) if is_cmyk else pixels

    def _from_pillow(self, data: Any) -> Pixels:
        from PIL import Image, UnidentifiedImageError

        def opened() -> Image.Image:
            try:
                return Image.open(io.BytesIO(data), formats=("PNG", "WEBP", "JPEG", *["BMP"] * self.like_tensorflow))
            except UnidentifiedImageError:
                raise ValueError(f"it is not a valid JPEG, PNG or WebP. It starts with {bytes(data[:12])!r}.") from None

        image = opened()
        self._check_pixels(image.height, image.width)
        if image.format == "PNG":
            opened().verify()  # Decoding alone ignores the checksums of the pixels.
        channels = self.channels or (1 if Image.getmodebase(image.mode) == "L" else 3) + image.has_transparency_data
        if image.mode.startswith("I"):  # Converting would clip 16 bits to 8 instead of scaling them.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode == "P":
            image = image.convert("RGBA")
        mode = _PILLOW_MODES[channels]
        pixels = np.asarray(image if image.mode == mode else image.convert(mode))
        return pixels.reshape(image.height, image.width, channels)

    def _check_pixels(self, height: int, width: int) -> None:
        if height * width > self.max_pixels:
            raise ValueError(
                f"it is {width} by {height} pixels, over max_pixels={self.max_pixels}. Raise that to read it."
            )


def _checked(data: Any) -> Any:
    if not isinstance(data, _ENCODED):
        raise ArgumentTypeError(
            f"decode_image takes the bytes of an image, or a list or array of them, not {type(data).__name__}. "
            "Use read_files to get them from paths."
        )
    return data


def _checked_size(size: Sequence[int]) -> tuple[int, int]:
    sides = np.asarray(size)
    if sides.shape != (2,) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise ArgumentError(f"size must be (height, width), both at least 1, not {size!r}.")
    height, width = sides.tolist()
    if height * width > MAX_RESIZED_PIXELS or max(height, width) > MAX_RESIZED_SIDE:
        raise ArgumentError(f"size may have at most 2**30 pixels, and 2**24 on a side, not {size!r}.")
    return height, width


def _for_each(work: Callable[[int], None], count: int, thread_count: int) -> None:
    """Call `work` with each index below `count`, here and on new threads. Raises the error of the lowest that fails."""
    indices = iter(range(count))
    errors: dict[int, BaseException] = {}

    def run() -> None:
        while not errors and (index := next(indices, None)) is not None:
            try:
                work(index)
            except Exception as error:
                errors[index] = error

    threads = []
    try:
        for _ in range(thread_count - 1):
            thread = threading.Thread(target=run, name="aiorecords-image", daemon=True)
            thread.start()
            threads.append(thread)
        run()
    except BaseException as interruption:
        errors[-1] = interruption
    for thread in threads:
        thread.join()
    if errors:
        raise errors[min(errors)]
