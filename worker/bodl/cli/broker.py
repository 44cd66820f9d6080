"""`bodl broker`."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import structlog
from typer import Option

from bodl.broker import LocalCluster
from bodl.cli.signals import stop_requests

log = structlog.get_logger()


def broker(
    port: Annotated[int, Option(min=1, max=65535, help="The port, on 127.0.0.1.")] = 9092,
    directory: Annotated[
        Path | None,
        Option("--dir", help="Keep the data here.", show_default="a temporary folder"),
    ] = None,
) -> None:
    """Run a local Apache Kafka until Ctrl-C. Its address is printed once it serves."""
    with ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        folder = directory or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(LocalCluster(folder, port=port))
        log.info("Apache Kafka is ready", bootstrap=cluster.bootstrap, data=os.fspath(folder))
        print(cluster.bootstrap, flush=True)
        while not stop.wait(0.5):
            cluster.check()
