"""UUIDs, paths and IP addresses."""

import ipaddress
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID

from stepbox._values.formats import Format, Reduced, named, require

_UUID = 37
_PATHS = (PosixPath, PurePosixPath, PureWindowsPath)
_ADDRESSES = (
    ipaddress.IPv4Interface,
    ipaddress.IPv6Interface,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)
_NAMES: dict[type, str] = {
    **{kind: f"pathlib.{kind.__name__}" for kind in _PATHS},
    **{kind: f"ipaddress.{kind.__name__}" for kind in _ADDRESSES},
}


def reduce(value: Any, room: int) -> Reduced:
    if isinstance(value, UUID):
        return _UUID, value.bytes
    for kind, name in _NAMES.items():
        if isinstance(value, kind):
            return named(name, str(value))
    return NotImplemented  # type: ignore[no-any-return]


def _uuid(raw: bytes) -> UUID:
    require(len(raw) == 16, "it is not 16 bytes")
    return UUID(bytes=raw)


def _weigh_parts(text: str) -> int:
    return 128 + 64 * sum(str.count(text, separator) for separator in "/\\.:")


FORMATS: dict[str | int, Format] = {
    _UUID: Format(_uuid, bytes),
    **{name: Format(kind, str, weight=_weigh_parts) for kind, name in _NAMES.items()},
}
