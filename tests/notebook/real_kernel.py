"""An IPython kernel of this interpreter."""

import contextlib
import os
import sys

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

TIMEOUT = 120


class OwnInterpreter(KernelManager):
    @property
    def kernel_spec(self):
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=command, language="python", display_name="test")


@contextlib.contextmanager
def kernel(folder):
    """On Unix sockets in `folder`, with none of the user's settings."""
    manager = OwnInterpreter(
        transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "kernel.json")
    )
    environment = {"PATH": os.defpath, "HOME": str(folder), "LANG": "C.UTF-8"}
    manager.start_kernel(cwd=folder, env=environment)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(TIMEOUT)
        yield client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
