"""protocol-1.jsonl is a conversation between the client and the server of release f94c1ee.

Each line is one WebSocket message, in hexadecimal. It must never be recorded again.
"""

import inspect
import json
from collections.abc import Mapping
from pathlib import Path

import cbor2
import pytest
from websockets.sync.client import connect

from processes import PATIENCE
from server import Server
from stepbox._engine.remote.fields import FROM_CLIENT, FROM_SERVER
from stepbox._engine.remote.records import Records
from stepbox._values.portable.bounds import UNBOUNDED
from stepbox._values.portable.decoding import decode
from stepbox._values.portable.encoding import Encoded, encode

LINES = [
    json.loads(line)
    for line in Path(__file__).with_name("protocol-1.jsonl").read_text().splitlines()
]
# These depend on the machine or the moment, or are wording, which is no part of the protocol.
VARYING = {
    *("wall_time", "cpu_time", "peak_memory", "duration", "workspace", "workspace_key", "cores"),
    *("version", "detail", "traceback", "message", "text", "warnings"),
}


def comparable(item, varying=VARYING):
    if isinstance(item, cbor2.CBORTag):
        return {"tag": item.tag, "content": comparable(item.value, varying)}
    if isinstance(item, Mapping):
        return {
            name: type(value) if name in varying else comparable(value, varying)
            for name, value in item.items()
            # A short request may be measured at 0, which is the default and so is not sent.
            if not (name == "cpu_time" and name in varying)
        }
    return [comparable(each, varying) for each in item] if isinstance(item, list | tuple) else item


def is_output(message):
    """How printed text is split into events varies."""
    return isinstance(message[2], cbor2.CBORTag) and message[2].value[0] == "Output"


@pytest.mark.parametrize("connection", [1, 2])
def test_the_server_answers_the_released_client_as_the_released_server_did(connection):
    with Server("--timeout", 5) as server:
        uri = f"ws://127.0.0.1:{server.port}/v1/session"
        with connect(uri, subprotocols=["stepbox.v1"]) as socket:
            for line in (each for each in LINES if each["connection"] == connection):
                data = bytes.fromhex(line["message"])
                if line["from"] == "client":
                    socket.send(data)
                elif not is_output(stored := cbor2.loads(data)):
                    while is_output(answer := cbor2.loads(socket.recv(PATIENCE))):
                        pass
                    assert comparable(answer) == comparable(stored)


@pytest.mark.parametrize(("sender", "table"), [("client", FROM_CLIENT), ("server", FROM_SERVER)])
def test_each_stored_message_is_read_and_written_again_unchanged(sender, table):
    converter = Records(table, table, 0, Encoded)
    for data in (bytes.fromhex(line["message"]) for line in LINES if line["from"] == sender):
        again = bytes(encode(decode(data, converter, UNBOUNDED), converter))
        assert comparable(cbor2.loads(again), ()) == comparable(cbor2.loads(data), ())


@pytest.mark.parametrize("name", FROM_CLIENT | FROM_SERVER)
def test_each_argument_of_a_record_has_a_field(name):
    """Otherwise a remote session would lose it in silence."""
    record = (FROM_CLIENT | FROM_SERVER)[name]
    fields = {*record.required.split(), *record.defaults}.union(*record.added.values())
    if "is_judged" in fields:
        fields = fields - {"is_judged"} | {"stops_at_output_limit", "excludes_cpu_wait"}
    if name == "CallRequest":
        fields.add("file")  # Only saving.window sets it, and only for a local pool.
    assert fields == set(inspect.signature(record.kind).parameters)
