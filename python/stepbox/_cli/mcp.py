"""stepbox mcp"""

import argparse
import logging

from stepbox import Pool
from stepbox._cli.options import (
    add_pool_arguments,
    add_single_session_arguments,
    listed,
    single_session_options,
)
from stepbox._cli.servers import add_server_arguments, needing_the_sdk, servers_from
from stepbox._cli.terminal import Exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    add_pool_arguments(parser, max_sessions=16)
    parser.add_argument(
        "--no-images", action="store_true", help="only tell the model of plots and pictures"
    )
    parser.add_argument(
        "--store", metavar="FOLDER", help="save sessions here, so that they outlast the server"
    )
    add_server_arguments(parser)
    add_single_session_arguments(parser, images=False, notebook=True)


def main(arguments: argparse.Namespace) -> int:
    options = single_session_options(arguments)
    with needing_the_sdk():
        from stepbox.integrations.mcp import create_server
    logging.basicConfig(format="%(message)s")
    with (
        servers_from(arguments) as servers,
        Pool(policy=options["policy"], preload=listed(arguments.preload) or ()) as pool,
    ):
        create_server(
            tools=servers,
            pool=pool,
            idle_timeout=arguments.idle_timeout,
            max_sessions=arguments.max_sessions,
            store=arguments.store,
            images=not arguments.no_images,
            **options,
        ).run("stdio")
    return Exit.OK
