"""Reads and writes the stored format as docs/guides/saving.md describes it."""

import json
import zlib


def split(path):
    _, line, rest = path.read_bytes().split(b"\n", 2)
    header = json.loads(line)
    return header, rest[: header["pending"]], rest[header["pending"] : -4]


def join(path, header, pending, state):
    header = header | {"pending": len(pending), "state": len(state)}
    data = b"stepbox session 1\n" + json.dumps(header).encode() + b"\n" + pending + state
    path.write_bytes(data + zlib.crc32(data).to_bytes(4, "big"))


def edit_header(path, **changes):
    header, pending, state = split(path)
    join(path, header | changes, pending, state)


def edit_index(path, appended=b"", **changes):
    header, pending, state = split(path)
    end = 8 + int.from_bytes(state[:8], "little")
    index = json.dumps(json.loads(state[8:end]) | changes).encode()
    join(path, header, pending, len(index).to_bytes(8, "little") + index + state[end:] + appended)
