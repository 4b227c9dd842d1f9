"""Pillow's images, as raw pixels: the host decodes no image format for the worker."""

from typing import Any

from PIL import Image

from stepbox._values.formats import NONE, Format, Reduced, Uncopyable, named, require

# The bits of a pixel as it is sent.
_BITS = {
    "1": 1,
    **dict.fromkeys(("L", "P"), 8),
    **dict.fromkeys(("LA", "La", "PA", "I;16", "I;16B", "I;16L", "I;16N"), 16),
    **dict.fromkeys(("RGB", "HSV", "LAB", "YCbCr"), 24),
    **dict.fromkeys(("RGBA", "RGBa", "RGBX", "CMYK", "I", "F"), 32),
}
# Not EXIF or colour profiles, which Pillow would go on to parse in the host.
_KEPT_INFO = ("transparency", "dpi")


def reduce(value: Any, room: int) -> Reduced:
    if not isinstance(value, Image.Image):
        return NotImplemented  # type: ignore[no-any-return]
    if hasattr(value, "to_raw"):  # smolagents' AgentImage is an empty image around a real one.
        value = value.to_raw()
    if value.mode not in _BITS:
        raise Uncopyable(value, f"Its mode is {value.mode}. Pass its .convert('RGB')")
    if _sent_size(value.mode, *value.size) > room:
        return None
    pixels = value.tobytes()
    palette = None
    if value.mode in ("P", "PA") and value.palette is not None:
        colours = "RGBA" if value.palette.mode == "RGBA" else "RGB"
        palette = [colours, bytes(value.getpalette(colours) or ())]
    info = {
        key: value.info[key]
        for key in _KEPT_INFO
        if isinstance(value.info.get(key), int | bytes | tuple)
    }
    if "dpi" in info:
        info["dpi"] = tuple(each if type(each) is int else float(each) for each in info["dpi"])
    return named("PIL.Image", value.mode, *value.size, pixels, palette, info)


def _sent_size(mode: str, width: int, height: int) -> int:
    return (width * _BITS[mode] + 7) // 8 * height


def _weigh(mode: str, width: int, height: int, *_: object) -> int:
    """Pillow keeps a byte for each bit of mode 1, four for most pixels, and a pointer a row."""
    require(type(width) is type(height) is int, "its size is malformed")
    require(0 <= width < 2**31 and 0 <= height < 2**31, "its size is malformed")
    stored = 1 if _BITS[mode] <= 8 else 2 if mode.startswith("I;16") else 4
    return 2000 + (width * stored + 8) * height - _sent_size(mode, width, height)


def _image(
    mode: str, width: int, height: int, pixels: bytes, palette: Any, info: dict[str, Any]
) -> Image.Image:
    require(len(pixels) == _sent_size(mode, width, height), "its size does not match its pixels")
    size = (width, height)
    # Pillow 10 cannot make an empty image from bytes.
    image = Image.frombytes(mode, size, pixels) if pixels else Image.new(mode, size)
    if palette is not None:
        colours, entries = palette
        require(type(colours) is str and type(entries) is bytes, "its palette is malformed")
        require(colours in ("RGB", "RGBA"), "its palette is malformed")
        image.putpalette(entries, colours)
    image.info.update({key: info[key] for key in _KEPT_INFO if key in info})
    return image


FORMATS = {"PIL.Image": Format(_image, str, int, int, bytes, (list, NONE), dict, weight=_weigh)}
