"""An output's contents as bytes. The host tells text, JSON and binary apart by the MIME type."""

from __future__ import annotations

import binascii
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

# These follow src/host/session/displays.cpp, which takes a breach for a forged message.
_MIME_TYPE = re.compile(r"[a-zA-Z0-9.+_-]{1,100}/[a-zA-Z0-9.+_-]{1,100}")
_MAX_PARTS = 32
_SIGNATURES = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}


def is_json(mime_type: str) -> bool:
    return mime_type.endswith(("/json", "+json"))


def _is_binary(mime_type: str) -> bool:
    if mime_type.startswith(("image/", "audio/", "video/")):
        return not mime_type.endswith(("+xml", "+json", "/json"))
    return mime_type in ("application/pdf", "application/octet-stream")


def encode_bundle(bundle: Mapping[str, Any], warn: Callable[[str], None]) -> dict[str, bytes]:
    """A content that does not fit its type is left out, with a warning."""
    parts: dict[str, bytes] = {}
    for mime_type, content in bundle.items():
        try:
            if type(mime_type) is not str or not _MIME_TYPE.fullmatch(mime_type):
                raise ValueError("that is no MIME type")
            if len(parts) == _MAX_PARTS:
                raise ValueError(f"an output has at most {_MAX_PARTS} forms")
            parts[mime_type] = _encode(mime_type, content)
        except (TypeError, ValueError, RecursionError) as fault:
            warn(f"The {mime_type!r:.100} form of an output was left out: {fault}.")
    return parts


def _encode(mime_type: str, content: Any) -> bytes:
    if is_json(mime_type):
        return json.dumps(content, separators=(",", ":"), default=_as_json).encode()
    if not isinstance(content, str | bytes | bytearray | memoryview):
        raise TypeError(f"its content is of type {type(content).__name__}")
    if not isinstance(content, str):
        data = bytes(content)
    elif _is_binary(mime_type):
        data = binascii.a2b_base64(content)
    else:
        data = str.encode(content, errors="backslashreplace")
    if not data.startswith(_SIGNATURES.get(mime_type, b"")):
        raise ValueError("its content is not a file of that type")
    return data


def _as_json(value: Any) -> Any:
    """What Jupyter accepts beside JSON's own types: arrays and their numbers, times and sets."""
    for name in ("tolist", "isoformat"):
        if hasattr(value, name):
            return getattr(value, name)()
    if isinstance(value, set | frozenset):
        return list(value)
    raise TypeError(f"JSON has no place for a value of type {type(value).__name__}")
