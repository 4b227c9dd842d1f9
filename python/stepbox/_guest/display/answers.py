"""A figure as a final answer. It cannot be copied, so it is shown, and a likeness is sent."""

from __future__ import annotations

import io
from typing import Any

from stepbox._guest.display import figures, forms
from stepbox._guest.display.publisher import publisher
from stepbox._values.opaque import Opaque

_MAX_DEPTH = 4


def without_figures(answer: Any, depth: int = 0) -> Any:
    """`answer` itself if it holds none. Figures in its lists, tuples and dicts count too."""
    kind = type(answer)
    if kind not in (list, tuple, dict):
        return _likeness(answer)
    if depth > _MAX_DEPTH:
        return answer
    items = list(answer.values() if kind is dict else answer)
    changed = [without_figures(item, depth + 1) for item in items]
    if all(new is old for new, old in zip(changed, items, strict=True)):
        return answer
    return dict(zip(answer, changed, strict=True)) if kind is dict else kind(changed)


def _likeness(value: Any) -> Any:
    if (figure := figures.figure_of(value)) is not None:
        from PIL import Image  # matplotlib depends on it.

        was_shown = figures.was_shown(figure)
        png = figures.png_of(figure)
        if not was_shown:
            publisher.publish({"text/plain": repr(figure), "image/png": png})
        return Image.open(io.BytesIO(png)).copy()
    if not hasattr(type(value), "to_dict") or not forms.method(value, "_repr_mimebundle_"):
        return value
    # A chart that is a specification for a browser to draw, as plotly's and altair's are.
    publisher.publish(forms.rich_forms(value))
    return Opaque(type(value).__name__, f"<{type(value).__name__}, shown as an output>")
