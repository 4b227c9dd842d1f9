"""A picture or file in a tool's result."""

from __future__ import annotations

import os
from dataclasses import dataclass

_PICTURES = ("image/png", "image/jpeg", "image/svg+xml")


@dataclass(frozen=True, repr=False)
class File:
    """`data` is None for a link, whose `uri` the server's `read_resource` takes."""

    data: bytes | None
    mime_type: str | None = None
    uri: str | None = None
    name: str | None = None

    @property
    def text(self) -> str:
        return self._content().decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        content = self._content()
        with open(path, "wb") as file:
            file.write(content)

    def _content(self) -> bytes:
        if self.data is None:
            raise ValueError(f"this is only a link. Its server's read_resource takes {self.uri!r}")
        return self.data

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        kind = self.mime_type or ""
        if self.data is None or not kind.startswith("image/"):
            return {}
        if kind in _PICTURES:
            return {kind: self.data}
        from io import BytesIO

        from PIL import Image

        Image.open(BytesIO(self.data)).save(png := BytesIO(), "PNG")
        return {"image/png": png.getvalue()}

    def __repr__(self) -> str:
        size = "a link" if self.data is None else f"{len(self.data):,} bytes in .data"
        facts = [fact for fact in (self.name, self.uri, self.mime_type, size) if fact]
        return f"<File: {', '.join(facts)}>"
