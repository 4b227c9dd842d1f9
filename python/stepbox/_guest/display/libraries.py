"""Turns the calls with which libraries open a window or a browser into outputs."""

from __future__ import annotations

import os
from functools import wraps
from typing import Any

from stepbox import _worker
from stepbox._guest.display import figures, functions
from stepbox._guest.display.publisher import publisher

_PLOTLY_OWN_FORM = "plotly_mimetype"
# Its other renderers want a browser, or put megabytes of script into each output.
_PLOTLY_STATIC = ("png", "jpg", "jpeg", "svg", "pdf", "json")


def adapt_pyplot(pyplot: Any) -> None:
    @wraps(pyplot.show)
    def show(*args: object, **options: object) -> None:
        figures.show_all()

    pyplot.show = show


def adapt_figure(module: Any) -> None:
    @wraps(module.Figure.show)
    def show(figure: object, warn: bool = True) -> None:
        functions.show(figure)

    module.Figure.show = show


def adapt_pillow(module: Any) -> None:
    @wraps(module.Image.show)
    def show(image: object, title: str | None = None) -> None:
        functions.show(image)

    module.Image.show = show


def adapt_plotly(module: Any) -> None:
    """plotly's own `show` needs IPython and nbformat, and outside Jupyter it chooses a browser."""

    @wraps(module.show)
    def show(fig: Any, renderer: str | None = None, validate: bool = True, **options: Any) -> None:
        chosen = renderer or module.renderers.default
        publisher.publish(
            module.renderers._build_mime_bundle(
                module.validate_coerce_fig_to_dict(fig, validate),
                chosen if chosen in _PLOTLY_STATIC else _PLOTLY_OWN_FORM,
                **options,
            )
        )

    module.show = show
    if "PLOTLY_RENDERER" not in os.environ:
        module.renderers.default = _PLOTLY_OWN_FORM


def adapt_ipython(module: Any) -> None:
    """With no shell running, IPython's functions only print. In a script, that is right."""
    if _worker.is_script():
        return
    for name in ("display", "clear_output", "publish_display_data"):
        if name in vars(module):
            setattr(module, name, getattr(functions, name))
