"""A coding agent with one tool, a shell. A scripted model stands in for a real one.

It needs git and curl, and no network: the repository has its one dependency as a wheel.
"""

import io
import zipfile

import stepbox

APP = """\
from http.server import BaseHTTPRequestHandler, HTTPServer

from shout import shout


def greeting(name):
    return shout(f"helo, {name}")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(greeting(self.path[1:]).encode())


if __name__ == "__main__":
    HTTPServer(("localhost", 8000), Handler).serve_forever()
"""
TEST = """\
import unittest

from app import greeting


class Greeting(unittest.TestCase):
    def test_greets_by_name(self):
        self.assertEqual(greeting("Ada"), "HELLO, ADA!")
"""
WHEEL = {
    "shout.py": "def shout(text):\n    return text.upper() + '!'\n",
    "shout-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: shout\nVersion: 1.0\n",
    "shout-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "shout-1.0.dist-info/RECORD": "",
}


def make_repository(session):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        for name, text in WHEEL.items():
            archive.writestr(name, text)
    session.write_file("wheels/shout-1.0-py3-none-any.whl", wheel.getvalue())
    session.write_file("requirements.txt", "--no-index\n--find-links wheels\nshout\n")
    session.write_file(".gitignore", ".venv\n__pycache__\n")
    session.write_file("app.py", APP)
    session.write_file("test_app.py", TEST)
    session.exec(
        "git config --global user.name Agent && git config --global user.email agent@example.com"
        " && git init -q && git add . && git commit -qm 'Greet by name'"
    ).raise_for_error()


def model():
    """Yields each command with its timeout, and is sent what a real model would read."""
    yield "python -m venv .venv && .venv/bin/pip install -qr requirements.txt", 300
    if "HELO, ADA!" in (yield ".venv/bin/python -m unittest", 60):
        yield "sed -i s/helo/hello/ app.py && .venv/bin/python -m unittest", 60
    yield ".venv/bin/python app.py > $TMPDIR/log 2>&1 &", 60
    yield "until curl -s localhost:8000/Ada; do sleep 0.1; done", 60
    yield "sleep 600", 1
    # The stop has ended only that command.
    yield "curl -sS localhost:8000/again", 60
    yield "git commit -qam 'Spell hello' && git status --short && git log --format=%s", 60


with stepbox.Session(policy=stepbox.Policy(shell=True)) as session:
    make_repository(session)
    turns, seen = model(), None
    while True:
        try:
            command, timeout = turns.send(seen)
        except StopIteration:
            break
        seen = str(session.exec(command, limits=stepbox.Limits(timeout=timeout)))
        print(f"$ {command}\n{seen}\n")
