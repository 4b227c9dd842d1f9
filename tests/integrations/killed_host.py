"""A host that is killed at each point in turn: python killed_host.py KIND FOLDER.

A point is a change to a file, of the store's or the program's, or either side of a tool's effect.
The next host takes over from the files, and delivers the last approval again if it has no later
question. Each scenario leaves a log in its own folder.
"""

import gc
import itertools
import json
import os
import random
import signal
import sys
import threading
import traceback
from pathlib import Path

import stepbox
from integrations.approving import durable_saver, program_of

CODE = "[pay(quote()), pay(quote())]"
CHANGES = ("os.rename", "os.remove", "os.utime")


class Host:
    def __init__(self, folder, fatal_point):
        self.folder, self.points_left, self.lock = folder, fatal_point, threading.Lock()
        self.log_file = os.open(folder / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def point(self):
        with self.lock:
            self.points_left -= 1
            if self.points_left == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    def audit(self, event, args):
        is_change = event in CHANGES or (event == "open" and args[2] & os.O_CREAT)
        if is_change and str(args[0]).startswith(str(self.folder)):
            self.point()

    def log(self, *entry):
        os.write(self.log_file, json.dumps(entry).encode() + b"\n")

    def write(self, path, text):
        path.with_suffix(".new").write_text(text)
        path.with_suffix(".new").replace(path)

    def quote(self):
        """Code that runs again from its start pays other amounts."""
        self.point()
        return random.SystemRandom().randrange(10**12)

    def pay(self, amount, call_id):
        self.point()
        self.log("paid", amount)
        self.point()
        return "paid"

    def serve(self, program):
        path = self.folder / "state"
        state = json.loads(path.read_text()) if path.exists() else None
        while state is None or state["question"] is not None:
            if state is not None and not state.get("is_approved"):
                self.write(path, json.dumps(state | {"is_approved": True}))
                self.log("approved", state["question"]["amount"])  # No point lies in between.
            state = program.advance(state, True)
            self.write(path, json.dumps(state))
        self.log("told", state["outputs"][-1])


class PlainProgram:
    """As the manual has it: the tool uses up its call's id before it acts."""

    def __init__(self, host):
        self.host, self.path = host, host.folder / "session"

    def pay(self, amount):
        call = stepbox.current_call()
        if not call.is_resumed:
            raise stepbox.Pause()
        try:
            (self.host.folder / call.id).touch(exist_ok=False)
        except FileExistsError:
            return "may have been made"
        return self.host.pay(amount, call.id)

    def advance(self, state, decision):
        tools = [self.host.quote, self.pay]
        if state is None:
            session = stepbox.Session(tools=tools)
            result = session.run(CODE)
        else:
            session = stepbox.Session.load(self.path, tools=tools)
            result = session.resume() if session.pending.id == state["id"] else None
        with session:
            if session.pending is None:
                return {"question": None, "outputs": [str(result)]}
            session.save(self.path)
            return {"question": {"amount": session.pending.args[0]}, "id": session.pending.id}


def live(kind, folder, fatal_point):
    host = Host(folder, fatal_point)
    options = {"store": folder / "store"}
    if kind not in ("plain", "pydantic", "openai"):
        options["saver"] = durable_saver(folder / "graph", host.write)
    program = PlainProgram(host) if kind == "plain" else program_of(kind, host, [CODE], **options)
    sys.addaudithook(host.audit)
    host.serve(program)


def in_child(action, *args):
    """Whether it was killed. The frameworks are slow to import, so each host is a fork."""
    if (pid := os.fork()) == 0:
        signal.alarm(100)
        try:
            action(*args)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL), (status, args)
    return status != 0


def main(kind, root):
    modules = {
        "plain": [],
        "pydantic": ["stepbox.integrations.pydantic_ai", "pydantic_ai.models.function"],
        "openai": ["stepbox.integrations.openai_agents", "agents.testing"],
    }
    for module in modules.get(kind, ["stepbox.integrations.langchain", "langchain.agents"]):
        __import__(module)
    gc.freeze()
    for point in itertools.count(1):
        (folder := Path(root) / str(point)).mkdir()
        if not in_child(live, kind, folder, point):
            return
        in_child(live, kind, folder, -1)


if __name__ == "__main__":
    main(*sys.argv[1:])
