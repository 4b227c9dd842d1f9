"""The functions of IPython.display, with or without IPython."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any

from stepbox._guest.display import figures, forms
from stepbox._guest.display.publisher import publisher


def show(
    value: object,
    include: Collection[str] | None = None,
    exclude: Collection[str] | None = None,
    display_id: object = None,
    update: bool = False,
) -> None:
    if shows_itself := forms.method(value, "_ipython_display_"):
        try:
            shows_itself()
        except NotImplementedError:
            pass
        else:
            return
    # Before it is drawn, which is what takes time.
    if update or publisher.admits(is_picture=figures.is_figure(value) or forms.is_image(value)):
        bundle = forms.rich_forms(value, include, exclude)
        if (not include or "text/plain" in include) and "text/plain" not in (exclude or ()):
            bundle = forms.with_text(value, bundle)
        publisher.publish(bundle, display_id, update=update)


def display(
    *objs: Any,
    include: Collection[str] | None = None,
    exclude: Collection[str] | None = None,
    metadata: object = None,
    transient: Mapping[str, Any] | None = None,
    display_id: object = None,
    raw: bool = False,
    clear: bool = False,
    update: bool = False,
) -> DisplayHandle | None:
    """Show each object in all its forms: a table, a picture, text.

    With `raw`, each is a dict from MIME type to content. With `display_id`, a name or True, it
    returns a handle whose `update` replaces what was shown.
    """
    handle = DisplayHandle(None if display_id is True else display_id) if display_id else None
    name = handle.display_id if handle else (transient or {}).get("display_id")
    if update and name is None:
        raise TypeError("display_id required for update_display")
    if clear:
        publisher.clear(wait=True)
    if handle and not objs:
        publisher.publish({}, name)
    for value in objs:
        if raw:
            publish_display_data(value, transient={"display_id": name}, update=update)
        else:
            show(value, include, exclude, name, update)
    return handle


def publish_display_data(
    data: Mapping[str, Any],
    metadata: object = None,
    *,
    transient: Mapping[str, Any] | None = None,
    update: bool = False,
) -> None:
    """Show a dict from MIME type to content."""
    if not isinstance(data, dict):
        raise TypeError(f"data must be a dict from MIME type to content, not {type(data).__name__}")
    publisher.publish(data, (transient or {}).get("display_id"), update=update)


def update_display(obj: object, *, display_id: object, **options: Any) -> None:
    """Replace what this step has shown under `display_id`."""
    display(obj, display_id=display_id, update=True, **options)


def clear_output(wait: bool = False) -> None:
    """Take back what this step has displayed: now, or with `wait` when the next output comes."""
    publisher.clear(wait=wait)


class DisplayHandle:
    """Names an output, so that it can be replaced."""

    def __init__(self, display_id: object = None) -> None:
        self.display_id = os.urandom(16).hex() if display_id is None else display_id

    def __repr__(self) -> str:
        return f"<DisplayHandle display_id={self.display_id}>"

    def display(self, obj: object, **options: Any) -> None:
        display(obj, display_id=self.display_id, **options)

    def update(self, obj: object, **options: Any) -> None:
        update_display(obj, display_id=self.display_id, **options)
