"""A client's WebSocket to a server, which several threads use at once."""

import contextlib
import itertools
import logging
import os
import socket
import threading
import weakref
from collections import defaultdict, deque
from ssl import SSLCertVerificationError, SSLContext
from typing import Any
from urllib.parse import unquote, urlsplit

from websockets import Subprotocol
from websockets.exceptions import ConnectionClosed, InvalidProxy, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from stepbox._engine.remote import records
from stepbox._engine.remote.fields import FROM_CLIENT, FROM_SERVER, REVISIONS
from stepbox._engine.remote.tls import LockedConnection
from stepbox._model.errors import SandboxError, SessionLostError, UnavailableError
from stepbox._values import portable
from stepbox._values.portable.bounds import UNBOUNDED

# For messages. The values inside them are bytes here.
_codec: Any = portable
with contextlib.suppress(SandboxError):  # Unless this installation is the client alone.
    from stepbox._engine.local import LocalPool

    _codec = LocalPool.codec

_RECORDS = {
    name: records.Records(FROM_CLIENT, FROM_SERVER, revision, portable.Encoded)
    for revision, name in enumerate(REVISIONS)
}
_SCHEMES = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}
# What a load balancer says while it has no server to offer.
_TRY_LATER = (429, 502, 503, 504)
_LOSSES = {
    "session": "Any step was cancelled, and the session is gone with its variables and files. "
    "Open a new one.",
    "named session": "Any step was cancelled, or has ended unseen. Attach the session again.",
}
# Waits are cut into periods, since Windows handles Ctrl-C only between them.
_WAIT_PERIOD = 0.2
# Whatever goes wrong with a connection is raised to its user.
_QUIET = logging.Logger("stepbox.websockets", logging.CRITICAL + 1)


class Address:
    """Where a server is, and how to be let in."""

    def __init__(self, url: str, token: str | None, ssl: SSLContext | None) -> None:
        if not isinstance(url, str) or not isinstance(token, str | None):
            raise TypeError("the server's URL and its token must be strings")
        parts = urlsplit(url)
        if parts.scheme not in _SCHEMES or not parts.hostname:
            raise ValueError(f'{url!r} is no URL such as "http://127.0.0.1:8080"')
        if ssl is not None and _SCHEMES[parts.scheme] != "wss":
            raise ValueError("ssl= needs a URL that starts with https://")
        token = token.strip() if token else unquote(parts.password or "")
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("a token is printable ASCII")
        self.name = parts.netloc.rpartition("@")[2]
        self.uri = f"{_SCHEMES[parts.scheme]}://{self.name}{parts.path.rstrip('/')}{records.PATH}"
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.is_loopback = parts.hostname in ("localhost", "127.0.0.1", "::1")
        self.ssl = ssl


def _shut_down(sock: socket.socket, owner: int) -> None:
    """Never waits, so the collector may call it. A forked process must spare its parent's."""
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            socket.socket.shutdown(sock, socket.SHUT_RDWR)


class Connection:
    """Whichever thread waits for a reply reads, and files what it reads for the others."""

    def __init__(self, address: Address, max_sent: int = UNBOUNDED) -> None:
        self._name, self._max_sent = address.name, max_sent
        try:
            self._socket = connect(
                address.uri,
                ssl=address.ssl,
                additional_headers=address.headers,
                subprotocols=[Subprotocol(name) for name in REVISIONS],
                compression=None,
                proxy=None if address.is_loopback else True,
                open_timeout=30,
                ping_timeout=60,
                close_timeout=1,
                max_size=None,  # The server's limits bound what the code can send.
                logger=_QUIET,
                create_connection=LockedConnection,
            ).__enter__()  # The one way to connect that websockets 16 and 17 share.
        except InvalidStatus as refusal:
            response = refusal.response
            reason = bytes(response.body).decode(errors="replace").strip()[:300]
            raise (UnavailableError if response.status_code in _TRY_LATER else SandboxError)(
                f"the server at {self._name} refused the connection "
                f"(HTTP {response.status_code}): {reason!r}"
            ) from None
        except (OSError, WebSocketException, ImportError) as fault:  # A proxy may need a package.
            is_lasting = isinstance(fault, SSLCertVerificationError | InvalidProxy | ImportError)
            raise (SandboxError if is_lasting else UnavailableError)(
                f"no stepbox server could be reached at {self._name}: {fault}"
            ) from None
        assert isinstance(self._socket, LockedConnection)
        self.close = weakref.finalize(self, _shut_down, self._socket.raw_socket, os.getpid())
        if self._socket.subprotocol is None:
            self.close()
            raise SandboxError(f"the server at {self._name} is no stepbox server")
        self.revision = REVISIONS.index(self._socket.subprotocol)
        self._records = _RECORDS[self._socket.subprotocol]
        self._numbers = itertools.count(records.EVENTS + 1)
        self._changed = threading.Condition(threading.Lock())
        self._replies: defaultdict[int, deque[tuple[str, Any]]] = defaultdict(deque)
        self._is_read = False
        self._loss: str | None = None
        self.holds = ""

    def send(self, *message: object) -> None:
        """A lost connection shows in the next `receive`, after the replies that came before."""
        data = bytes(_codec.encode(list(message), self._records))
        if len(data) > self._max_sent:
            raise ValueError(
                f"{len(data):,} bytes are more than the server takes at once, which is "
                f"{self._max_sent:,} (stepbox serve --max-request)"
            )
        with contextlib.suppress(ConnectionClosed):
            self._socket.send(data)

    def call(self, method: str, *arguments: object) -> Any:
        number = next(self._numbers)
        self.send("call", number, method, list(arguments))
        try:
            return self.receive(number)
        finally:
            self.take_all(number)

    def receive(self, number: int) -> Any:
        """The next reply of that number, or its exception."""
        while True:
            with self._changed:
                while not self._replies[number] and self._is_read:
                    self._changed.wait(_WAIT_PERIOD)
                if self._replies[number]:
                    kind, content = self._replies[number].popleft()
                    break
                if self._loss is not None:
                    kind_of_loss = SessionLostError if self.holds else UnavailableError
                    raise kind_of_loss(self._loss)
                self._is_read = True
            self._read()
        if kind == "raise":
            raise records.rebuild_fault(*content)
        return content

    def take_all(self, number: int) -> list[Any]:
        """What has come under that number and has not been received, without its exceptions."""
        with self._changed:
            return [content for kind, content in self._replies.pop(number, ()) if kind == "return"]

    def _read(self) -> None:
        reply = None
        try:
            data = self._socket.recv(_WAIT_PERIOD, decode=False)
            kind, number, content = _codec.decode(_codec.Encoded(data), self._records, UNBOUNDED)
            reply = (number, (kind, content))
        except TimeoutError:
            pass
        except ConnectionClosed as closing:
            reason = closing.rcvd.reason if closing.rcvd else ""
            self._lose(f"was closed: {reason}" if reason else "was lost")
        except (ValueError, TypeError) as fault:
            self._lose(f"brought a message that this version of stepbox cannot read ({fault})")
        finally:
            with self._changed:
                self._is_read = False
                if reply is not None:
                    self._replies[reply[0]].append(reply[1])
                self._changed.notify_all()

    def _lose(self, how: str) -> None:
        what_now = _LOSSES.get(self.holds, "Try again.")
        self._loss = f"the connection to the server at {self._name} {how}. {what_now}"
        self.close()
