"""A bound on a JSON body's items. Parsing holds the GIL, and a few bytes make a large object."""

import json
import re

# Parsing this many takes some tenths of a second, and up to 130 MB.
_MOST_WEIGHT = 4_000_000
BYTES_PER_WEIGHT = 32
# A list, an object or one of its members costs about this many numbers.
_HEAVY = 8
_PIECE = 256 << 10
# Converting one takes more than linear time, so each of its digits counts.
_LONG_NUMBER = re.compile(rb"(?<!\d)\d{100,}")


def _weight(text: bytes | bytearray) -> int:
    digits = sum(map(len, _LONG_NUMBER.findall(text)))
    return digits + text.count(b",") + _HEAVY * sum(map(text.count, (b"[", b"{", b":")))


def weigh(body: bytes | bytearray) -> int:
    """Raises ValueError for too many. It reads in pieces, so other threads run in between."""
    if not (encoding := json.detect_encoding(body)).startswith("utf-8"):
        body = body.decode(encoding, "replace").encode()
    if len(body) <= _PIECE:
        return _weight(body)
    weight, is_in_string, escape = 0, False, b""
    for start in range(0, len(body), _PIECE):
        piece = (escape + body[start : start + _PIECE]).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" * piece.endswith(b"\\")
        parts = piece.split(b'"')
        weight += _weight(b"".join(parts[is_in_string::2]))
        is_in_string ^= len(parts) % 2 == 0
        if weight > _MOST_WEIGHT:
            raise ValueError(
                f"the request has too many items: at most {_MOST_WEIGHT:,} numbers and strings, "
                f"where each list, object and member counts as {_HEAVY}"
            )
    return weight
