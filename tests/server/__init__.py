"""Servers for the tests, each a real `stepbox serve` on loopback."""

import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from processes import PATIENCE, eventually

TOKEN = "a-token-for-the-tests"
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, *flags, env=None):
        descriptor, self._log = tempfile.mkstemp(prefix="stepbox-serve-")
        environment = {name: value for name, value in os.environ.items() if name != "STEPBOX_TOKEN"}
        self.process = subprocess.Popen(
            [sys.executable, "-um", "stepbox", "serve", "--port", "0", *map(str, flags)],
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=descriptor,
            env=environment | (env or {}),
        )
        os.close(descriptor)
        eventually(lambda: "serving on" in self.log() or self.process.poll() is not None)
        found = re.search(r"serving on (\S+:(\d+))", self.log())
        if found is None:
            log = self.log()
            self.stop()
            raise RuntimeError(log)
        self.url, self.port = found[1], int(found[2])

    def log(self):
        return Path(self._log).read_text()

    def metric(self, name):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with direct.open(urllib.request.Request(self.url + "/metrics", headers=headers)) as reply:
            found = re.search(rf"^{re.escape(name)} (\S+)$", reply.read().decode(), re.MULTILINE)
        return float(found[1]) if found else 0

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            os.unlink(self._log)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()


def post(server, body, path="/run_code"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(server.url + path, data, {"Authorization": f"Bearer {TOKEN}"})
    try:
        with direct.open(request) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()
