"""An object's forms by MIME type, as IPython's display protocol finds them."""

from __future__ import annotations

from collections.abc import Collection
from types import MethodType
from typing import Any

from stepbox._guest.display import figures, pictures
from stepbox._guest.display.protocol import METHODS
from stepbox._guest.display.publisher import publisher
from stepbox._values.preview import preview


def is_image(value: object) -> bool:
    return figures.is_a(value, "PIL.Image", "Image")


def method(value: object, name: str) -> Any:
    """None for a class's unbound method, and for a proxy that claims to have every attribute."""
    try:
        found = getattr(value, name, None)
        if not callable(found) or hasattr(value, "_no_object_has_this_attribute_"):
            return None
    except Exception:
        return None
    return None if isinstance(value, type) and not isinstance(found, MethodType) else found


def _call(value: object, name: str, **options: object) -> Any:
    """The form, without its metadata. One that fails costs that form alone, as in Jupyter."""
    try:
        form = render(**options) if (render := method(value, name)) else None
    except NotImplementedError:
        return None
    except (Exception, SystemExit) as fault:
        publisher.warn(f"{type(value).__name__}.{name} raised {type(fault).__name__}: {fault}")
        return None
    return form[0] if isinstance(form, tuple) and len(form) == 2 else form


def rich_forms(
    value: Any, include: Collection[str] | None = None, exclude: Collection[str] | None = None
) -> dict[str, Any]:
    """What the object itself offers, which seldom includes text/plain."""

    def is_wanted(mime_type: str) -> bool:
        return (not include or mime_type in include) and mime_type not in (exclude or ())

    given = _call(value, "_repr_mimebundle_", include=include, exclude=exclude)
    bundle = dict(given) if isinstance(given, dict) else {}
    if is_wanted("image/png"):
        if figures.is_figure(value):
            bundle["image/png"] = figures.png_of(value)
        elif is_image(value) and value.width and value.height:
            # Pillow's own method gives up on most modes.
            bundle["image/png"] = pictures.png_of(value)
    for mime_type, name in METHODS.items():
        if mime_type not in bundle and is_wanted(mime_type):
            bundle[mime_type] = _call(value, name)
    return {name: form for name, form in bundle.items() if form is not None and is_wanted(name)}


def with_text(value: object, bundle: dict[str, Any]) -> dict[str, Any]:
    if "text/plain" in bundle:
        return bundle
    text = repr(preview(value)) if type(value) is str else preview(value)
    return {"text/plain": text, **bundle}
