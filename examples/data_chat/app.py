"""A data chat for many users: upload a CSV file, and get tables, plots and files as they are made.

    stepbox serve --store sessions &
    python examples/data_chat/app.py --server http://127.0.0.1:8080 --data chats

Each browser has a named session, so its conversation outlasts a restart of either program. Editing
an earlier question takes the variables and the files back, and sending a report needs an approval.

It needs the extra `serve`, pandas and matplotlib. The model is a script, so it needs no key:
replace `write_code`. A random cookie stands in for a login, so it listens on this machine alone.
"""

import argparse
import asyncio
import json
import os
import re
import secrets
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

import stepbox

HERE = Path(__file__).parent
MAX_UPLOAD = 50_000_000
CHECKPOINTS = 20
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
report = df.groupby(label)[[amount]].{how}().nlargest(12, amount)
display(report)
report.plot.bar(rot=0, legend=False, figsize=(6, 2.6), title=f"{name} of {{amount}} by {{label}}")
plt.show()
report.to_csv("{name}.csv")"""
SEND = 'print(send_report("team@example.com", report.to_csv()))'

Show = Callable[[dict], None]
RUNNING: set[asyncio.Task[None]] = set()


def write_code(question: str, upload: str | None) -> list[str]:
    """The steps that a model might write. A real one would read `str(result)` after each."""
    steps = [LOOK.format(name=upload)] if upload else []
    if "send" in question.lower():
        return [*steps, SEND]
    how, name = ("mean", "averages") if "average" in question.lower() else ("sum", "totals")
    return [*steps, SUMMARIZE.format(how=how, name=name)]


class Chat:
    """One user's conversation. Its transcript and uploads are in `folder`."""

    def __init__(self, pool: stepbox.Pool, folder: Path, checkpoints: dict) -> None:
        self.pool, self.folder, self.checkpoints = pool, folder, checkpoints

    def turns(self) -> list[dict]:
        path = self.folder / "turns.json"
        return json.loads(path.read_text()) if path.exists() else []

    def record(self, turns: list[dict]) -> None:
        (self.folder / "turns.new").write_text(json.dumps(turns))
        (self.folder / "turns.new").replace(self.folder / "turns.json")

    def attach(self, show: Show = lambda _: None, approved: bool = False) -> stepbox.AsyncSession:
        def send_report(to: str, text: str) -> str:
            """Sends a report by email."""
            if not stepbox.current_call().is_resumed:
                raise stepbox.Pause(f"Send {len(text):,} characters to {to}?")
            if not approved:
                raise PermissionError("the user has declined")
            return f"Sent to {to}."

        def on_display(output: dict) -> None:
            forms = {k: b64encode(v).decode() if type(v) is bytes else v for k, v in output.items()}
            show({"output": forms})

        return self.pool.async_attach(
            self.folder.name,
            notebook=True,
            tools=[send_report],
            on_output=lambda text: show({"text": text}),
            on_display=on_display,
        )

    async def ask(self, show: Show, text: str, upload: str, content: bytes, edited: int) -> None:
        """The question replaces turn number `edited`, if there is one, and all after it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if 0 <= edited < len(turns := self.turns()):
            if not upload and (upload := turns[edited]["upload"]):
                content = (self.folder / f"upload-{edited}").read_bytes()
            await self.rewind(turns, edited)
        async with self.attach(show) as session:
            number = len(turns := self.turns())
            self.checkpoints.pop(number - CHECKPOINTS, None)
            self.checkpoints[number] = await session.checkpoint()
            if upload:
                await session.write_file(upload, content)
                (self.folder / f"upload-{number}").write_bytes(content)
            turns.append({"question": text, "upload": upload, "steps": []})
            for code in write_code(text, upload):
                show({"code": code})
                result = await session.run(code)
                turns[-1]["steps"].append(step_of(code, result, session))
                self.record(turns)
                if not result.ok:
                    break

    async def answer(self, show: Show, call: str, approved: bool) -> None:
        async with self.attach(show, approved) as session:
            if (pending := session.pending) is None or pending.id != call:
                raise ValueError("That question is no longer open.")
            turns = self.turns()
            turns[-1]["steps"][-1] = step_of(pending.code, await session.resume(), session)
            self.record(turns)

    async def rewind(self, turns: list[dict], number: int) -> None:
        try:
            async with self.attach() as session:
                await session.restore(self.checkpoints[number])
        except (KeyError, ValueError):  # Checkpoints are not saved, so the turns are run again.
            await asyncio.to_thread(self.pool.delete, self.folder.name)
            async with self.attach() as session:
                for n, turn in enumerate(turns[:number]):
                    if turn["upload"]:
                        content = (self.folder / f"upload-{n}").read_bytes()
                        await session.write_file(turn["upload"], content)
                    for step in turn["steps"]:
                        if not step["tool_calls"]:
                            await session.run(step["code"])
        for later in [n for n in self.checkpoints if n >= number]:
            del self.checkpoints[later]
        self.record(turns[:number])


def step_of(code: str, result: stepbox.Result, session: stepbox.AsyncSession) -> dict:
    pending = session.pending
    asks = pending and {"call": pending.id, "text": pending.payload}
    return {"code": code, "asks": asks, **result.to_dict()}


def streamed(work: Callable[[Show], Awaitable[None]]) -> Response:
    """A line of JSON for each event. The work goes on to its end if the page is closed."""
    events: asyncio.Queue[dict | None] = asyncio.Queue()

    async def run() -> None:
        try:
            await work(events.put_nowait)
        except (stepbox.SandboxError, stepbox.StepError, OSError, ValueError) as fault:
            events.put_nowait({"fault": str(fault)})
        finally:
            events.put_nowait(None)

    async def lines() -> AsyncIterator[str]:
        while (event := await events.get()) is not None:
            yield json.dumps(event) + "\n"

    RUNNING.add(task := asyncio.create_task(run()))
    task.add_done_callback(RUNNING.discard)
    return StreamingResponse(lines(), media_type="application/x-ndjson")


def make_app(pool: stepbox.Pool, data: Path) -> Starlette:
    checkpoints: dict[str, dict[int, stepbox.Checkpoint]] = {}

    def chat_of(request: Request) -> Chat:
        if not re.fullmatch("[0-9a-f]{32}", user := request.cookies.get("user", "")):
            raise HTTPException(401, "Load the page first.")
        # Pages on this machine's other ports would send the cookie too.
        if request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            raise HTTPException(403)
        return Chat(pool, data / user, checkpoints.setdefault(user, {}))

    async def page(request: Request) -> Response:
        response = FileResponse(
            HERE / "page.html", 200, {"Content-Security-Policy": CONTENT_POLICY}
        )
        if "user" not in request.cookies:
            response.set_cookie("user", secrets.token_hex(16), 30 * 86400, httponly=True)
        return response

    async def script(request: Request) -> Response:
        return FileResponse(HERE / "page.js")

    async def turns(request: Request) -> Response:
        return JSONResponse(chat_of(request).turns())

    async def ask(request: Request) -> Response:
        chat, query = chat_of(request), request.query_params
        if int(request.headers.get("content-length", MAX_UPLOAD + 1)) > MAX_UPLOAD:
            raise HTTPException(413, "The file is too large.")
        text, name, content = query.get("question", ""), query.get("name", ""), await request.body()
        return streamed(
            lambda show: chat.ask(show, text, name, content, int(query.get("turn", -1)))
        )

    async def answer(request: Request) -> Response:
        chat, query = chat_of(request), request.query_params
        return streamed(lambda show: chat.answer(show, query.get("call", ""), "yes" in query))

    async def download(request: Request) -> Response:
        path = request.query_params.get("path", "")
        try:
            async with chat_of(request).attach() as session:
                content = await session.read_file(path)
        except (OSError, ValueError):
            raise HTTPException(404) from None
        except stepbox.SandboxError as fault:
            raise HTTPException(503, str(fault)) from None
        # The code wrote this file, so the browser must save it and never show it.
        saving = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(Path(path).name)}"}
        return Response(content, 200, saving, "application/octet-stream")

    routes = [Route("/", page), Route("/page.js", script), Route("/turns", turns)]
    routes += [Route("/file", download), Route("/ask", ask, methods=["POST"])]
    routes += [Route("/answer", answer, methods=["POST"])]
    own_names = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return Starlette(routes=routes, middleware=[own_names])


def main() -> None:
    parser = argparse.ArgumentParser(description="A data chat on a stepbox server.")
    parser.add_argument("--server", default="http://127.0.0.1:8080", help="of stepbox serve")
    parser.add_argument("--data", type=Path, default="chats", help="the folder for transcripts")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    with stepbox.connect(options.server, token=os.environ.get("STEPBOX_TOKEN")) as pool:
        print(f"Open http://127.0.0.1:{options.port}/ and upload {HERE / 'sales.csv'}", flush=True)
        uvicorn.run(make_app(pool, options.data), port=options.port, log_level="warning")


if __name__ == "__main__":
    main()
