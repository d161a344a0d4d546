"""The images of TFDS, with the pixels that TensorFlow gives: uint8, uint16, or float32 stored as four channels."""

import struct
import zlib
from typing import NamedTuple

import numpy as np

from aiorecords.errors import ParseError
from aiorecords.formats.arrays.image import MAX_PIXELS, ImageDecoder
from aiorecords.formats.tfds.messages import InvalidTfds
from aiorecords.values.composite import Array

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_CHANNELS = {0: 1, 4: 2, 2: 3, 6: 4}
"""By colour type."""
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_GREY_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)
_ADVICE = "With decode_images=False it stays bytes."


class _PlainPng(NamedTuple):
    """A PNG of 8 or 16 bits without a palette."""

    width: int
    height: int
    channels: int
    bits: int
    interlace: int
    compressed: bytes

    def pixels(self) -> Array:
        if self.bits == 8:
            return self._unpacked(_MODES[self.channels])
        if self.channels < 3:
            return self._unpacked(_MODES[2 * self.channels]).view(">u2").astype(np.uint16)
        # Pillow has no mode for deep colour, but it can keep either byte of each sample.
        high, low = (self._unpacked(_MODES[self.channels], f";16{order}") for order in "BL")
        return np.stack([low, high], axis=-1).view("<u2")[..., 0]

    def _unpacked(self, mode: str, layout: str = "") -> Array:
        from PIL import Image

        image = Image.frombytes(mode, (self.width, self.height), self.compressed, "zip", mode + layout, self.interlace)
        return np.ndarray((self.height, self.width, len(mode)), np.uint8, bytearray(image.tobytes()))


class TfdsImageDecoder:
    def __init__(self, dtype: str, channels: int | None, max_bytes: int) -> None:
        self._dtype = np.dtype(dtype)
        self._channels = 4 if dtype == "float32" else channels or 0
        self._bits = 16 if dtype == "uint16" else 8
        self._max_pixels = max(1, min(MAX_PIXELS, max_bytes * 8 // self._bits // (self._channels or 4)))
        self._decoders = {n: ImageDecoder(None, n, self._max_pixels, 1, like_tensorflow=True) for n in (0, 1, 3, 4)}

    def decode(self, data: bytes) -> Array:
        png = _plain_png(data)
        if png and png.width * png.height > self._max_pixels:
            raise InvalidTfds(f"it is {png.width} by {png.height} pixels, of {self._max_pixels:,} at most. {_ADVICE}")
        try:
            # Opening a small PNG with Pillow takes several times as long as decoding it.
            if png and png.bits == self._bits and (self._bits == 16 or self._channels in (0, png.channels)):
                pixels = self._with_channels(png.pixels())
            elif self._bits == 16 and data.startswith(_PNG_START) and data[24:25] == b"\x10":
                raise ValueError("it is a truncated or corrupt PNG")  # Pillow may take it, but we would keep 8 bits.
            else:
                pixels = self._converted(data)
                pixels = pixels.astype(np.uint16) * np.uint16(257) if self._bits == 16 else pixels
        except (ParseError, ValueError, OSError) as error:
            raise InvalidTfds(
                f"its image cannot be decoded: {str(error.__cause__ or error).rstrip('.')}. {_ADVICE}"
            ) from None
        return pixels.view(self._dtype)

    def _converted(self, data: bytes) -> Array:
        if self._channels not in (1, 2) or (self._channels == 1 and data.startswith(b"\xff\xd8")):
            return self._decoders[self._channels].decode(data)
        # As libpng makes grey. Pillow rounds another way, which would change the classes in a coloured mask.
        pixels = self._decoders[4].decode(data)
        grey = pixels[..., :3] @ _GREY_WEIGHTS >> 15
        return np.stack([grey.astype(np.uint8), pixels[..., 3]][: self._channels], axis=-1)

    def _with_channels(self, pixels: Array) -> Array:
        found, wanted = pixels.shape[2], self._channels
        if wanted in (0, found):
            return pixels
        if found > 2 >= wanted or found % 2 > wanted % 2:
            raise ValueError(f"it has {found} channels of 16 bits, and the feature has {wanted}")
        colours = [0, 1, 2] if found > 2 else [0] * (3 if wanted > 2 else 1)
        return pixels.take(colours + [found - 1] * (1 - wanted % 2), axis=2)


def _plain_png(data: bytes) -> _PlainPng | None:
    """None for anything else, and for a corrupt PNG, whose problem Pillow will name."""
    if not data.startswith(_PNG_START):
        return None
    view, at, parts = memoryview(data), 8, []
    while (end := at + 8 + int.from_bytes(data[at : at + 4])) + 4 <= len(data):
        if zlib.crc32(view[at + 4 : end]) != int.from_bytes(data[end : end + 4]):
            break
        if (kind := data[at + 4 : at + 8]) == b"IDAT":
            parts.append(view[at + 8 : end])
        elif kind == b"IEND":
            width, height, bits, colour, _, _, interlace = struct.unpack_from(">IIBBBBB", data, len(_PNG_START))
            is_plain = bits in (8, 16) and colour in _PNG_CHANNELS and width and height and interlace < 2
            return (
                _PlainPng(width, height, _PNG_CHANNELS[colour], bits, interlace, b"".join(parts)) if is_plain else None
            )
        at = end + 4
    return None
