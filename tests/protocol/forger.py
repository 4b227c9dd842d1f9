"""The wire format of src/wire, as code in a session can speak it. Only this module knows it.

The tests run its source as a session's first step. It writes to that session's own descriptors.
"""

import _thread
import os
import socket
import struct
import time

CHANNEL, CONTROL = 62, 63
RUN = 4
TOOL_REPLY, TOOL_CALL, DISPLAY, DONE, WARNING, FRAME_TYPES = range(10, 16)
HELLO, SAMPLE, LIMIT, FAULT, EXIT, CHANNEL_LOST, FORKED, PARKED = range(8)
MAX_HEAD = 1 << 20
PNG = b"\x89PNG\r\n\x1a\n"
TUPLE_TAG = 46000

_HEADER = struct.Struct("=IIQ")
# The fields of wire::Done, in order.
_BLANK_DONE = {
    "failure": None,
    "is_final_answer": False,
    "keeps_source": False,
    "released_sources": [],
    "operations": None,
    "released_handles": [],
    "warnings": [],
    "findings": [],
    "serial": 0,
}


def item(major, argument):
    """The start of a CBOR item."""
    if argument < 24:
        return bytes([major << 5 | argument])
    return bytes([major << 5 | 27]) + argument.to_bytes(8, "big")


def record(value):
    if value is None or isinstance(value, bool):
        return {None: b"\xf6", False: b"\xf4", True: b"\xf5"}[value]
    if isinstance(value, int):
        return item(0, value)
    if isinstance(value, bytes):
        return item(2, len(value)) + value
    return item(4, len(value)) + b"".join(map(record, value))


def _parse(stream):
    """The reverse of `record`, from an iterator of bytes."""
    major, argument = divmod(next(stream), 32)
    if argument >= 24:
        argument = int.from_bytes(bytes(next(stream) for _ in range(1 << argument - 24)), "big")
    if major == 2:
        return bytes(next(stream) for _ in range(argument))
    if major == 4:
        return [_parse(stream) for _ in range(argument)]
    return argument if major == 0 else {20: False, 21: True, 22: None}[argument]


def header(kind, head_size, body_size):
    return _HEADER.pack(kind, head_size, body_size)


def frame(kind, head=b"\x80", body=b""):
    return header(kind, len(head), len(body)) + head + body


def as_tuple(*values):
    return item(6, TUPLE_TAG) + item(4, len(values)) + b"".join(values)


def with_arguments(*values):
    return as_tuple(as_tuple(*values), item(5, 0))


def call(name, arguments=None, number=1 << 40, concurrent=False):
    arguments = with_arguments() if arguments is None else arguments
    return frame(TOOL_CALL, record([number, name, concurrent]), arguments)


def done(real=None, body=b"", **changes):
    """A Done message. `real` is the one that `instead_of_done` caught, if any."""
    fields = dict(zip(_BLANK_DONE, real, strict=True)) if real else _BLANK_DONE
    assert set(changes) <= set(fields)
    return frame(DONE, record(list((fields | changes).values())), body)


def display(*forms, text=b"", small_png=b"", action=0):
    """Each form is a MIME type and a content."""
    sizes = [[name, len(content)] for name, content in forms]
    head = record([0, action, b"", False, len(text), len(small_png), sizes])
    return frame(DISPLAY, head, text + small_png + b"".join(content for _, content in forms))


def picture(content=PNG):
    return display((b"image/png", content))


def failure(kind=1, text=b"forged", line=1):
    return [kind, text, text, line, text, text, True, [[text, line, text, text]]]


def notice(kind, detail=0, amount=0, depth=0, frame_count=0, filler=b"\0"):
    return struct.pack("=IIQQII", kind, detail, amount, 0, depth, frame_count) + filler * 16 * 64


def send(data, fd=CHANNEL):
    view = memoryview(data)
    view = view[os.write(fd, view) :]  # Even if it is empty.
    while view:
        view = view[os.write(fd, view) :]


def notify(data):
    send(data, CONTROL)


def flood(data, fd=CHANNEL, seconds=30):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        send(data, fd)


def linger():
    time.sleep(30)


def as_socket(fd):
    return socket.socket(fileno=os.dup(fd))


def send_with_descriptors(data, fd):
    with as_socket(fd) as own:
        socket.send_fds(own, [data], [CHANNEL, CONTROL, 1, 2] * 10)


def _divert():
    """Put a socket pair in the channel's place. Returns the channel and the pair's other end."""
    channel = os.dup(CHANNEL)
    near, far = socket.socketpair()
    os.dup2(near.fileno(), CHANNEL)
    _kept.append((near, far))
    return channel, far


def go_deaf(then):
    """Let this step's Done through, call `then`, and hear nothing more from the host."""
    channel, far = _divert()

    def relay():
        send(far.recv(1 << 16), channel)
        then()

    _thread.start_new_thread(relay, ())


def instead_of_done(forge):
    """Catch this step's Done, and send the bytes that `forge(done)` returns in its place."""
    channel, far = _divert()

    def relay():
        _, head_size, body_size = _HEADER.unpack(far.recv(_HEADER.size, socket.MSG_WAITALL))
        real = _parse(iter(far.recv(head_size + body_size, socket.MSG_WAITALL)))
        os.dup2(channel, CHANNEL)
        # The worker may be reading from the pair already. It drops a reply that nobody awaits.
        far.send(frame(TOOL_REPLY, record([0, 0])))
        send(forge(real))

    _thread.start_new_thread(relay, ())


_kept = []
