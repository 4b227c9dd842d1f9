"""Which pictures the APIs of models accept. One that they refuse fails the whole request."""

MAX_SIDE = 2000
# 5 MB once it is in base64.
MAX_BYTES = 3_750_000
# For each step. Each costs up to a few thousand tokens, in every later request too.
MAX_COUNT = 10


def fits(png: bytes) -> bool:
    """By the file's header alone: the host decodes no picture."""
    sides = [int.from_bytes(png[start : start + 4], "big") for start in (16, 20)]
    has_size = png[12:16] == b"IHDR" and all(0 < side <= MAX_SIDE for side in sides)
    return has_size and len(png) <= MAX_BYTES
