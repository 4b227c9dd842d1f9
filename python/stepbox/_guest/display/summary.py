"""What a model reads in the place of an output."""

from __future__ import annotations

import re
from collections.abc import Mapping

from stepbox._guest.display.contents import is_json
from stepbox._guest.display.pictures import has_picture
from stepbox._values.preview import MAX_LENGTH, preview

# Such as <IPython.core.display.HTML object>, which says nothing of the content.
_BARE_REPR = re.compile(r"<[\w.<>]+ (object|(object )?at 0x[0-9a-fA-F]+)>")
_TAG = re.compile(r"<(/?)([a-zA-Z!][^\s<>/]*)[^<>]*>")
_LINE_ENDS = frozenset({"br", "p", "div", "li", "tr", "table", "caption", "pre", "hr"})
_MOST_MARKUP = 50 * MAX_LENGTH


def summarize(parts: Mapping[str, bytes], *, is_printed: bool) -> str:
    """Empty for a picture, which is counted instead, and for a last value that prints well."""
    if not parts or has_picture(parts):
        return ""

    def text(mime_type: str) -> str:
        return parts.get(mime_type, b"")[:_MOST_MARKUP].decode(errors="replace")

    plain = text("text/plain")
    if plain and not _BARE_REPR.fullmatch(plain):
        return "" if is_printed else _cut(plain)
    for mime_type in ("text/markdown", "text/latex", "application/json"):
        if mime_type in parts:
            return _cut(text(mime_type))
    if words := _words_of(text("text/html")):
        return _cut(words)
    others = [mime_type for mime_type in parts if mime_type != "text/plain"]
    if not others:
        return plain
    kind = "chart" if is_json(others[0]) and re.search("plotly|vega", others[0]) else "output"
    return f"[{kind} of type {others[0]}, which has no text or image form]"


def _cut(text: str) -> str:
    return text if len(text) <= MAX_LENGTH + 100 else preview(text)


def _words_of(markup: str) -> str:
    """The text of HTML, with a line for each row of a table."""
    if not markup:
        return ""
    from html import unescape

    pieces, start, is_hidden = [], 0, False
    for tag in _TAG.finditer(markup + "<br>"):
        if not is_hidden:
            pieces.append(re.sub(r"\s+", " ", unescape(markup[start : tag.start()])))
        start, closes, name = tag.end(), bool(tag[1]), tag[2].lower()
        if name in ("script", "style"):
            is_hidden = not closes
        elif name in _LINE_ENDS or re.fullmatch("h[1-6]", name):
            pieces.append("\n")
        elif closes and name in ("td", "th"):
            pieces.append(" | ")
    lines = (" ".join(line.split()).removesuffix(" |") for line in "".join(pieces).split("\n"))
    return "\n".join(line for line in lines if line)
