"""stepbox serve"""

import argparse
import ctypes
import logging
import os
import signal
import socket
import sys
from pathlib import Path

from stepbox import Limits, Pool
from stepbox._cli.options import (
    add_pool_arguments,
    add_session_arguments,
    count,
    limits_from,
    listed,
    period,
    policy_from,
)
from stepbox._cli.servers import add_server_arguments, servers_from
from stepbox._cli.terminal import Exit, write

# As a ceiling, the default that suits a model would cut the output that a judge compares.
_OUTPUT_CEILING = 64 << 20
_UNREAD_MILLISECONDS = 60_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_EXTRA = ("starlette", "uvicorn", "websockets", "pydantic", "prometheus_client")


def _size(text: str) -> int:
    try:
        size = Limits(memory=text).memory or 0
    except ValueError:
        size = 0
    if size < 2**16:
        raise argparse.ArgumentTypeError(f"{text!r} is no size such as 64MiB, from 64KiB up")
    return size


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is no number from 0 to 65535")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=_port, default=8080, help="0 takes a free one (default: %(default)s)")
    add("--token", help="what clients must present (default: $STEPBOX_TOKEN, unseen by ps)")
    add("--allow-anyone", action="store_true", help="listen beyond loopback without a token")
    add("--certfile", metavar="FILE", help="serve TLS with this PEM certificate chain")
    add("--keyfile", metavar="FILE", help="its private key, unless that is in the same file")
    add(
        "--max-request",
        type=_size,
        default="256MiB",
        metavar="SIZE",
        help="the largest request (default: %(default)s)",
    )
    add(
        "--jobs",
        type=count,
        metavar="N",
        help="requests of /run_code, /run_jupyter and /judge at once (default: 4 for each core)",
    )
    add(
        "--drain",
        type=float,
        default=30,
        metavar="SECONDS",
        help="how long steps may go on after SIGTERM (default: %(default)s)",
    )
    add(
        "--store",
        metavar="FOLDER",
        help="save named sessions here, so that they outlast the server",
    )
    add(
        "--store-size",
        type=_size,
        default="10GiB",
        metavar="SIZE",
        help="past this size, the store takes no new name (default: %(default)s)",
    )
    add(
        "--store-expiry",
        type=period,
        metavar="SECONDS",
        help="remove a stored session after this long without use (default: never)",
    )
    add("--url-file", metavar="FILE", help="write the server's URL here, for a health check")
    add("--verbose", action="store_true", help="log sessions and failed steps too")
    add_pool_arguments(parser, max_sessions=64)
    add_server_arguments(parser)
    add_session_arguments(parser, {"output": _OUTPUT_CEILING})
    parser.epilog = "The limits and the policy are ceilings, which no client can raise."


def _token(arguments: argparse.Namespace) -> str | None:
    given: str | None = arguments.token
    token = os.environ.get("STEPBOX_TOKEN") if given is None else given
    if token is not None and not (
        token.strip() and token.isascii() and token.strip().isprintable()
    ):
        raise ValueError("the token must be printable ASCII, and not empty")
    return token and token.strip()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as fault:
        raise ValueError(f"cannot listen on {host} port {port}: {fault.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A client that takes none of its data is dropped. Pings cannot tell, since they wait behind it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MILLISECONDS)
    return listener


def _give_back_large_blocks() -> None:
    """glibc would raise both thresholds with use, and then keep up to 64 MiB in each arena."""
    if (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)) is not None:
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 8 << 20)


def main(arguments: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise ValueError("a server needs Linux. From here, use one with stepbox.connect(url).")
    try:
        from stepbox._model.ceilings import Ceilings
        from stepbox._server.access import is_loopback
        from stepbox._server.app import Server
        from stepbox._server.service import Service, Settings, log
    except ModuleNotFoundError as missing:
        if (missing.name or "").partition(".")[0] not in _EXTRA:
            raise
        raise ValueError("this command needs the extra 'serve': pip install '.[serve]'") from None
    token, is_local = _token(arguments), is_loopback(arguments.host)
    if not (token or is_local or arguments.allow_anyone):
        raise ValueError(
            f"whoever reaches {arguments.host or 'this machine'} could run code here. Set "
            "STEPBOX_TOKEN or --token, or pass --allow-anyone."
        )
    if arguments.keyfile and not arguments.certfile:
        raise ValueError("--keyfile needs --certfile")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("stepbox").setLevel(logging.INFO if arguments.verbose else logging.ERROR)
    for name in ("stepbox.named", "stepbox.servers"):
        logging.getLogger(name).setLevel(logging.WARNING)
    log.setLevel(logging.INFO if arguments.verbose else logging.WARNING)
    _give_back_large_blocks()
    jobs = arguments.jobs or 4 * len(os.sched_getaffinity(0))
    settings = Settings(
        token, is_local, arguments.max_sessions, arguments.max_request, jobs, arguments.idle_timeout
    )
    ceilings = Ceilings(limits_from(arguments), policy_from(arguments))
    preload = listed(arguments.preload) or ()
    with (
        _listen(arguments.host, arguments.port) as listener,
        servers_from(arguments) as servers,
        Pool(
            policy=ceilings.policy,
            preload=preload,
            spare=min(jobs, 32),
            store=arguments.store,
            store_size=arguments.store_size,
            store_expiry=arguments.store_expiry,
            idle_timeout=arguments.idle_timeout,
            max_named=arguments.max_sessions,
        ) as pool,
    ):
        service = Service(pool, ceilings, settings, servers)
        server = Server(service, arguments.drain, arguments.certfile, arguments.keyfile)
        try:
            server.config.load()
        except OSError as fault:
            raise ValueError(f"the certificate or its key cannot be used: {fault}") from None
        # uvicorn passes the signal on to this handler once it has drained.
        signal.signal(signal.SIGTERM, server.handle_exit)
        host, port = listener.getsockname()[:2]
        scheme = "https" if arguments.certfile else "http"
        host = f"[{host}]" if ":" in host else host
        if arguments.url_file:
            Path(arguments.url_file).write_text(f"{scheme}://{host}:{port}")
        write(sys.stderr, f"stepbox: serving on {scheme}://{host}:{port}\n")
        server.run([listener])
    return Exit.OK
