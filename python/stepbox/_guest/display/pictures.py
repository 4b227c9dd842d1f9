"""PNG files of Pillow's images, and small ones for models."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

from stepbox._values.model_pictures import MAX_BYTES, MAX_SIDE, fits

_RASTER_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def has_picture(bundle: Mapping[str, object]) -> bool:
    return any(mime_type in bundle for mime_type in _RASTER_TYPES)


def png_of(image: Any) -> bytes:
    if image.mode not in _PNG_MODES:
        image = image.convert(
            "LA" if image.mode == "La" else "RGBA" if "A" in image.mode else "RGB"
        )
    output = io.BytesIO()
    image.save(output, "PNG", compress_level=3)
    return output.getvalue()


def for_model(parts: Mapping[str, bytes]) -> bytes:
    """A PNG that a model accepts. Empty if the output's own will do, or if none can be made."""
    if fits(parts.get("image/png", b"")):
        return b""
    try:
        return _scaled(next(parts[name] for name in _RASTER_TYPES if name in parts))
    except Exception:  # No Pillow, or a broken file. The host tells the model what it misses.
        return b""


def _scaled(file: bytes) -> bytes:
    from PIL import Image

    image: Any = Image.open(io.BytesIO(file))
    if image.mode == "I;16":
        image = image.convert("I").point(lambda level: level / 256).convert("L")
    elif image.mode not in ("L", "RGB", "RGBA"):  # The others are scaled without smoothing.
        is_clear = "A" in image.mode or "transparency" in image.info
        image = image.convert("RGBA" if is_clear else "RGB")
    side = min(MAX_SIDE, max(image.size))
    while True:
        image.thumbnail((side, side))
        if len(png := png_of(image)) <= MAX_BYTES:
            return png
        side = int(side * 0.9 * (MAX_BYTES / len(png)) ** 0.5)
