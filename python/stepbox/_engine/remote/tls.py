"""websockets reads on one thread while another writes, which corrupts OpenSSL's state."""

import selectors
import socket
import threading
from collections.abc import Callable
from ssl import SSLSocket, SSLWantReadError, SSLWantWriteError
from typing import Any, TypeVar

from websockets.sync.client import ClientConnection

T = TypeVar("T")

# This one takes no descriptor, and has no bound on their numbers.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
# Seconds. The other thread's call may have taken the bytes that this one waits for.
_LONGEST_WAIT = 1.0


class _LockedSocket:
    """Lets one thread at a time into OpenSSL, and waits for the network outside the lock."""

    def __init__(self, tls: SSLSocket) -> None:
        self._tls, self._lock = tls, threading.Lock()
        self._timeout: float | None = None
        tls.setblocking(False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tls, name)

    def settimeout(self, seconds: float | None) -> None:
        self._timeout = seconds

    def recv(self, size: int) -> bytes:
        return self._when_ready(lambda: self._tls.recv(size))

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(lambda: self._tls.send(rest)) :]  # noqa: B023

    def _when_ready(self, call: Callable[[], T]) -> T:
        while True:
            try:
                with self._lock:
                    return call()
            except SSLWantReadError:
                event = selectors.EVENT_READ
            except SSLWantWriteError:
                event = selectors.EVENT_WRITE
            with _Selector() as selector:
                selector.register(self._tls, event)
                # A timeout is set only for the closing handshake.
                if not selector.select(self._timeout or _LONGEST_WAIT) and self._timeout:
                    raise TimeoutError


class LockedConnection(ClientConnection):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        self.raw_socket = sock
        locked: Any = _LockedSocket(sock) if isinstance(sock, SSLSocket) else sock
        super().__init__(locked, *arguments, **options)
