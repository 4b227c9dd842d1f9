"""python -m named.rolling RESTARTS KILLS: two servers with one store, behind nginx, under load.

Two clients add numbered turns to the same few names. Each turn reads back all that came before.
"""

import itertools
import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from random import Random

import stepbox
from processes import PATIENCE, eventually
from server import Server

NAMES, THREADS = 5, 6
# The same as in docs/guides/named-sessions.md, but for the hash: each attach may go to either.
NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/log; events {{}}
http {{
  access_log off; client_body_temp_path {folder}; proxy_temp_path {folder};
  fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
  upstream stepbox {{ server 127.0.0.1:{0} max_fails=0; server 127.0.0.1:{1} max_fails=0; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://stepbox; proxy_http_version 1.1; proxy_read_timeout 1h;
      proxy_set_header Host $http_host;
      proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
    }}
  }}
}}
"""


class Load:
    def __init__(self, url):
        self.pools = [stepbox.connect(url) for _ in range(2)]
        self.turns = {f"user {n}": [] for n in range(NAMES)}
        # Turns whose result never came, and the session that is in a step, by name.
        self.unsure, self.inside = set(), {}
        self.numbers, self.counts = itertools.count(), Counter()
        self.is_over = self.may_lose = False
        self.lock = threading.Lock()

    def work(self, seed):
        random = Random(seed)
        try:
            while not self.is_over:
                self.turn(random.choice(self.pools), random.choice([*self.turns]))
        finally:
            self.is_over = True

    def turn(self, pool, name):
        number, rivals = next(self.numbers), []

        def enter():
            self.unsure.add(number)
            rivals.append(self.inside.get(name))
            self.inside[name] = session

        options = {"tools": [enter], "variables": {"turns": []}, "wait": 2 * PATIENCE}
        with pool.attach(name, **options) as session:
            try:
                result = session.run(f"enter(); turns.append({number}); turns")
                if rivals[0] is not None:  # It must have lost its hold, though it may not know.
                    self.require_lost(rivals[0])
            except (stepbox.UnavailableError, stepbox.SessionLostError) as fault:
                assert self.may_lose or type(fault) is stepbox.UnavailableError, fault
                self.counts[type(fault).__name__] += 1
                return
            finally:
                with self.lock:
                    if self.inside.get(name) is session:
                        del self.inside[name]
            self.check(name, number, result)

    @staticmethod
    def require_lost(rival):
        try:
            rival.list_files()
        except (stepbox.SessionLostError, ValueError):
            return
        raise AssertionError("a name was held twice")

    def check(self, name, number, result):
        assert result.ok and result.value[-1] == number, result
        with self.lock:
            self.unsure.discard(number)
            found, expected = (
                [n for n in result.value[:-1] if n not in self.unsure],
                self.turns[name],
            )
            is_told = any("gone" in warning for warning in result.warnings)
            assert self.may_lose or not result.warnings, result
            if found != expected:
                assert is_told and found == expected[: len(found)], (name, result, expected)
                self.counts["losses, each told"] += 1
            self.turns[name] = [*found, number]
            self.counts["turns"] += 1


def main(restarts, kills):
    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as free:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        flags = "--jobs=2", "--store", folder / "store"
        servers = [stack.enter_context(Server(*flags)) for _ in range(2)]
        port = free.getsockname()[1]
        free.close()
        ports = [each.port for each in servers]
        (folder / "conf").write_text(NGINX.format(*ports, folder=folder, port=port))
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        nginx = subprocess.Popen([program, "-e", folder / "log", "-c", folder / "conf"])
        stack.callback(nginx.wait), stack.callback(nginx.terminate)
        assert eventually((folder / "pid").exists)
        load, report = Load(f"http://127.0.0.1:{port}"), {}
        with ThreadPoolExecutor(THREADS) as threads:
            workers = [threads.submit(load.work, seed) for seed in range(THREADS)]
            try:
                for kind, count in (signal.SIGTERM, restarts), (signal.SIGKILL, kills):
                    load.may_lose, load.counts = kind == signal.SIGKILL, Counter()
                    for round_ in range(count):
                        replace(stack, servers, round_ % 2, kind, flags)
                        await_turns(load, NAMES)
                    report[f"{count} {kind.name}"] = load.counts
            finally:
                load.is_over = True
                for worker in workers:
                    worker.result()
        for name in load.turns:
            load.turn(load.pools[0], name)
        return report


def replace(stack, servers, number, kind, flags):
    old = servers[number]
    old.process.send_signal(kind)
    assert old.process.wait(2 * PATIENCE) == (0 if kind == signal.SIGTERM else -kind)
    assert "Traceback" not in old.log() and "could not" not in old.log(), old.log()
    servers[number] = stack.enter_context(Server(*flags, "--port", old.port))


def await_turns(load, count):
    wanted = load.counts["turns"] + count
    while load.counts["turns"] < wanted:
        assert not load.is_over
        time.sleep(0.01)


if __name__ == "__main__":
    print(json.dumps(main(*map(int, sys.argv[1:]))))
