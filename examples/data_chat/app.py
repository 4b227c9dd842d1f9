"""A small data chat: upload a CSV file, and get a table, a plot and a file to download.

Editing an earlier question takes the variables and the files back to what they were before it.

    python examples/data_chat/app.py [PORT]

It needs pandas and matplotlib. The model is a script, so it needs no key: replace `write_code`.
It serves one person, on this machine alone.
"""

import json
import secrets
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

import stepbox

HERE = Path(__file__).parent
MAX_UPLOAD = 50_000_000
EDITABLE_TURNS = 20
# The frames that show the code's HTML inherit this, so they can load nothing from elsewhere.
CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data:"
)

LOOK = """\
%matplotlib inline
import pandas as pd
df = pd.read_csv({name!r})
print(f"{{len(df):,}} rows and {{df.shape[1]}} columns. The first rows:")
df.head()"""
SUMMARIZE = """\
import matplotlib.pyplot as plt
label = df.select_dtypes(exclude="number").nunique().idxmin()
amount = df.select_dtypes("number").columns[-1]
totals = df.groupby(label)[[amount]].sum().nlargest(12, amount)
display(totals)
totals.plot.bar(rot=0, legend=False, figsize=(6, 2.6), title=f"{amount} by {label}")
plt.show()
totals.to_csv("totals.csv")"""


def write_code(question: str, upload: str | None) -> list[str]:
    """The steps that a model might write. A real one would read `str(result)` after each."""
    wants_average = "average" in question.lower()
    summary = SUMMARIZE.replace("sum()", "mean()").replace("totals", "averages")
    return [LOOK.format(name=upload)] * (upload is not None) + [
        summary if wants_average else SUMMARIZE
    ]


class Chat(ThreadingHTTPServer):
    def __init__(self, port: int, session: stepbox.Session) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.session = session
        # The session as each question found it, once its upload was saved.
        self.turns: list[tuple[stepbox.Checkpoint, str | None]] = []
        self.answering = threading.Lock()
        # Other pages in the same browser can reach this port, but cannot guess this.
        self.root = f"/{secrets.token_urlsafe(12)}/"
        self.url = f"http://127.0.0.1:{self.server_port}{self.root}"

    def answer(self, question: str, upload: str | None, content: bytes, turn: int) -> list[dict]:
        """`turn` counts from 0. An earlier one is replaced, and those after it are dropped."""
        if 0 <= turn < len(self.turns):
            checkpoint, earlier_upload = self.turns[turn]
            self.session.restore(checkpoint)
            del self.turns[turn:]
        else:
            earlier_upload = None
        if upload is not None:
            self.session.write_file(upload, content)
        upload = upload or earlier_upload
        if len(self.turns) >= EDITABLE_TURNS:
            self.turns[-EDITABLE_TURNS][0].discard()
        self.turns.append((self.session.checkpoint(), upload))
        steps = []
        for code in write_code(question, upload):
            result = self.session.run(code)
            steps.append({"code": code, **result.to_dict()})
            if not result.ok:
                break
        return steps


class Handler(BaseHTTPRequestHandler):
    server: Chat

    def route(self) -> tuple[str | None, dict[str, str]]:
        address = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(address.query).items()}
        is_ours = address.path.startswith(self.server.root)
        return address.path.removeprefix(self.server.root) if is_ours else None, query

    def do_GET(self) -> None:
        page, query = self.route()
        if page == "":
            self.reply((HERE / "page.html").read_bytes(), "text/html; charset=utf-8")
        elif page == "page.js":
            self.reply((HERE / "page.js").read_bytes(), "text/javascript")
        elif page == "file":
            self.download(query.get("path", ""))
        else:
            self.send_error(404)

    def download(self, path: str) -> None:
        try:
            content = self.server.session.read_file(path)
        except (OSError, ValueError):
            self.send_error(404)
            return
        # The code wrote this file, so the browser must save it and never show it.
        saving = f"attachment; filename*=UTF-8''{quote(Path(path).name)}"
        self.reply(content, "application/octet-stream", {"Content-Disposition": saving})

    def do_POST(self) -> None:
        page, query = self.route()
        size = self.headers.get("Content-Length", "0")
        if page != "ask":
            self.send_error(404)
        elif not size.isdecimal() or int(size) > MAX_UPLOAD:
            self.send_error(413, "The file is too large")
        else:
            content = self.rfile.read(int(size))
            try:
                question, turn = query.get("question", ""), int(query.get("turn", -1))
                with self.server.answering:
                    steps = self.server.answer(question, query.get("name"), content, turn)
            except (OSError, ValueError):
                self.send_error(400, "The file's name is wrong, or the question is too old to edit")
            else:
                self.reply(json.dumps(steps).encode(), "application/json")

    def reply(self, body: bytes, content_type: str, headers: dict[str, str] | None = None) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", CONTENT_POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8000
    with stepbox.Session(notebook=True) as session, Chat(port, session) as chat:
        print(f"Open {chat.url} and upload {HERE / 'sales.csv'}", flush=True)
        try:
            chat.serve_forever()
        except KeyboardInterrupt:
            pass


if __name__ == "__main__":
    main()
