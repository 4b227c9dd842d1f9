"""`IPython.display` for a notebook session where IPython is not installed."""

from __future__ import annotations

import json
import mimetypes
import os
import sys
from html import escape
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from stepbox._guest.display import functions
from stepbox._guest.display.publisher import publisher


def _ignore(subject: object, **options: object) -> None:
    for name in (name for name, value in options.items() if value is not None):
        publisher.warn(f"{type(subject).__name__} ignores `{name}` here: IPython is not installed.")


class DisplayObject:
    """Content of one MIME type: given as it is, or as the name of a file."""

    mime_type = "text/plain"

    def __init__(
        self, data: Any = None, url: str | None = None, filename: Any = None, **options: object
    ) -> None:
        if isinstance(data, os.PathLike) or (isinstance(data, str) and os.path.isfile(data)):
            data, filename = None, data
        _ignore(self, **options, url=None if isinstance(self, Image) else url)
        self.url, self.filename = url, filename
        self.data = data if filename is None else self._read(filename)

    def _read(self, filename: Any) -> Any:
        with open(filename, encoding="utf-8") as file:
            return file.read()

    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        return {self.mime_type: self.data}

    def __repr__(self) -> str:
        return f"<IPython.core.display.{type(self).__name__} object>"


class Pretty(DisplayObject):
    pass


class HTML(DisplayObject):
    mime_type = "text/html"


class Markdown(DisplayObject):
    mime_type = "text/markdown"


class Latex(DisplayObject):
    mime_type = "text/latex"


class Math(DisplayObject):
    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        return {"text/latex": rf"$\displaystyle {self.data.strip('$')}$"}


class SVG(DisplayObject):
    mime_type = "image/svg+xml"


class Javascript(DisplayObject):
    mime_type = "application/javascript"


class JSON(DisplayObject):
    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        is_text = isinstance(self.data, str)
        return {"application/json": json.loads(self.data) if is_text else self.data}


class Image(DisplayObject):
    def __init__(
        self, data: Any = None, url: str | None = None, filename: Any = None, **options: object
    ) -> None:
        if isinstance(data, str) and data.startswith(("http://", "https://")):
            data, url = None, data
        elif isinstance(data, str) and mimetypes.guess_type(data[-20:])[0]:
            data, filename = None, data
        if url is None:  # A file's size on the page is metadata, which outputs never have.
            options.update(width=None, height=None)
        super().__init__(data, url, filename, **options)

    def _read(self, filename: Any) -> bytes:
        with open(filename, "rb") as file:
            return file.read()

    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        if self.data is None:
            return {"text/html": f'<img src="{escape(self.url or "")}"/>'}
        kinds = {b"\xff\xd8\xff": "jpeg", b"GIF": "gif", b"RIF": "webp"}
        return {f"image/{kinds.get(self.data[:3], 'png')}": self.data}


class FileLink:
    def __init__(self, path: Any, **options: object) -> None:
        _ignore(self, **options)
        self.path = os.fsdecode(path)

    def _repr_html_(self) -> str:
        return f"<a href='{escape(self.path)}' target='_blank'>{escape(self.path)}</a><br>"

    def __repr__(self) -> str:
        return os.path.abspath(self.path)


_CLASSES = (DisplayObject, Pretty, HTML, Markdown, Latex, Math, SVG, Javascript, JSON, Image)
_FUNCTIONS = ("display", "clear_output", "update_display", "publish_display_data", "DisplayHandle")


def _display_only(mime_type: str) -> Any:
    def display(*objs: Any, raw: bool = False, **options: Any) -> None:
        if raw:
            functions.display(*({mime_type: each} for each in objs), raw=True)
        else:
            functions.display(*objs, include=[mime_type])

    return display


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, package: ModuleType) -> None:
        display = ModuleType("IPython.display", __doc__)
        vars(display).update({kind.__name__: kind for kind in (*_CLASSES, FileLink)})
        vars(display).update({name: getattr(functions, name) for name in _FUNCTIONS})
        for kind in (HTML, Markdown, Latex, SVG):
            vars(display)[f"display_{kind.__name__.lower()}"] = _display_only(kind.mime_type)
        core = ModuleType("IPython.core")
        vars(core).update(__path__=[], display=display)
        # Libraries that find IPython loaded ask it for its version and its shell.
        vars(package).update(core=core, display=display, get_ipython=lambda: None)
        vars(package).update(version_info=(9, 0, 0, ""), __version__="9.0.0")
        sys.modules["IPython.core"] = core
        sys.modules["IPython.display"] = sys.modules["IPython.core.display"] = display


SPEC = ModuleSpec("IPython", _Loader(), is_package=True)  # type: ignore[arg-type]
