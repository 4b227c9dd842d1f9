"""The flags by which `mcp` and `serve` give the code other MCP servers."""

import argparse
import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from stepbox._cli.options import listed

_PACKAGES = ("mcp", "pydantic", "anyio", "httpx2", "dotenv", "platformdirs")


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("other MCP servers").add_argument
    add("--servers", metavar="FILE", help="a client's settings: each server becomes a namespace")
    for flag, text in (
        ("--ask-tool", "calls that need the user's approval, such as 'crm.delete_*'"),
        ("--allow-tool", "calls that need no approval, such as 'crm.find_*'"),
    ):
        add(flag, action="append", metavar="LIST", help=text)
    add(
        "--server-timeout",
        type=float,
        metavar="SECONDS",
        help="how long a call waits for a server (default: 60)",
    )


@contextlib.contextmanager
def needing_the_sdk() -> Iterator[None]:
    try:
        yield
    except ImportError as missing:
        if (missing.name or "").partition(".")[0] not in _PACKAGES:
            raise
        raise ValueError("this needs the MCP SDK and Python 3.11: pip install '.[mcp]'") from None


def servers_from(
    arguments: argparse.Namespace,
) -> contextlib.AbstractContextManager[Mapping[str, Callable[..., Any]] | None]:
    given = {
        "ask": listed(arguments.ask_tool),
        "allow": listed(arguments.allow_tool),
        "timeout": arguments.server_timeout,
    }
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if arguments.servers is None:
        if options:
            raise ValueError("--ask-tool, --allow-tool and --server-timeout need --servers")
        return contextlib.nullcontext()
    with needing_the_sdk():
        from stepbox.integrations.mcp import Servers

        return Servers(arguments.servers, **options)
