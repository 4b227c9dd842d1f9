"""A session and its model, and the operations that change both."""

import collections
import os
import select
import signal
import tempfile
from pathlib import Path

import stepbox
from processes import PATIENCE
from rollback.model.parts import PARTS, PRELUDE
from stepbox import Limits

# name: (what ends the step, its limits, the kind of its error)
STOPS = {
    "exit": ("os._exit(1)", {}, "crash"),
    "segfault": ("import ctypes; ctypes.string_at(0)", {}, "crash"),
    "cancel": ("cancel(); time.sleep(20)", {}, "cancelled"),
    "memory": ("bytearray(os.getpid() << 34)", {}, "memory"),
    "operations": ("while os.getpid(): pass", {"operations": 20_000}, "operations"),
    "tool calls": ("while os.getpid(): version()", {"tool_calls": 2}, "tool_calls"),
    "timeout": ("time.sleep(20)", {"timeout": 0.06}, "timeout"),
    "cpu time": ("sum(range(os.getpid() * 10**12))", {"cpu_time": 0.06}, "timeout"),
    "disk": (
        "(big := tempfile.TemporaryFile()).write(bytes(9 << 20))",
        {"disk": "8MiB"},
        "disk",
    ),
}
QUICK_STOPS = list(STOPS)[:6]
# A method of Machine: its share.
HOST_CALLS = {"get_variable": 8, "set_variables": 4, "set_tools": 4, "fork": 2, "save": 0.3}
HOST_CALLS |= {"write_file": 6, "read_files": 4}
ACTIONS = {"step": 30, "stop": 30, "checkpoint": 12, "restore": 15}
ACTIONS |= {"kill_between_steps": 1, "reset": 0.3}
LOOK_AT = """
def look_at(names):
    seen = {}
    for name in names:
        try:
            seen[name] = looks[name]()
        except Exception as error:
            seen[name] = repr(error)
    return seen
"""


class Mismatch(AssertionError):
    pass


class Machine:
    """`model` has a value for each part, and for the host's variable and tool."""

    def __init__(self, random, rollback=True, parts=PARTS):
        self.random, self.rollback = random, rollback
        self.parts = {name: PARTS[name](random) for name in parts}
        self.counts, self.trail = collections.Counter(), collections.deque(maxlen=12)
        self.session = None
        self.start()

    def start(self):
        self.close()
        self.session = stepbox.Session(rollback=self.rollback, variables={"given": 0})
        self.checkpoints, self.warnings, self.was_cut_short = [], [], False
        self.model = self.stopped_model = {"given": 0}
        self.set_tools()
        self.set_up()

    def set_up(self):
        code = PRELUDE + "\n".join(part.setup for part in self.parts.values())
        looks = {name: part.observe for name, part in self.parts.items()}
        looks |= {"given": "given", "version": "version()"}
        table = ", ".join(f"{name!r}: lambda: ({look})" for name, look in looks.items())
        self.run(f"{code}\nlooks = {{{table}}}{LOOK_AT}").raise_for_error()
        self.model |= {name: part.initial for name, part in self.parts.items()}

    def close(self):
        if self.session is not None:
            self.session.close()

    def run(self, code, **limits):
        self.trail.append(code)
        result = self.session.run(code, limits=Limits(**limits))
        self.note(result.warnings)
        return result

    def note(self, warnings):
        """A stop may come while a tool runs, and that changes no state."""
        self.warnings += [each for each in warnings if not each.startswith("A call of the tool")]

    # Checking

    def differences(self, session=None):
        """The parts that are not as the model has them, with what they are."""
        parts = {n: part for n, part in self.parts.items() if session is None or part.is_private}
        expected = {name: part.expect(self.model[name]) for name, part in parts.items()}
        expected |= {name: self.model[name] for name in ("given", "version")}
        result = (session or self.session).run(f"look_at({list(expected)})")
        self.note(result.warnings)
        seen = result.raise_for_error() or result.value
        return {name: (seen[name], want) for name, want in expected.items() if seen[name] != want}

    def check(self, session=None):
        if (differences := self.differences(session)) or self.warnings:
            raise Mismatch("\n---\n".join(map(str, [*self.trail, differences, self.warnings])))

    # Operations

    def changes(self, names=None):
        """Code that changes some parts, and the model after it."""
        model, lines = dict(self.model), []
        if names is None:
            names = self.random.choices(list(self.parts), k=self.random.randint(1, 5))
        for name in names:
            code, model[name] = self.parts[name].change(self.random, model[name])
            lines.append(code)
        return "\n".join(lines) + "\n", model

    def step(self, names=None):
        code, model = self.changes(names)
        raises = self.random.random() < 0.2
        self.stopped_model, self.was_cut_short = model, True
        result = self.run(code + "raise KeyError" * raises)
        if not (raises and result.error.type == "KeyError"):
            result.raise_for_error()
        self.model, self.was_cut_short = model, False

    def stop(self, names=None, kind=None):
        kinds = list(STOPS) if self.random.random() < 0.1 else QUICK_STOPS
        kind = kind or self.random.choice(kinds)
        ending, limits, error_kind = STOPS[kind]
        # A limit on time may end the step anywhere, and the model must know which files it wrote.
        if error_kind == "timeout" and self.rollback != "all":
            names = [name for name in self.parts if name != "ClosedFiles"]
        code, model = self.changes(names)
        self.stopped_model, self.was_cut_short = model, True
        result = self.run(f"{code}print('changed')\n{ending}", **limits)
        self.was_cut_short = not result.stdout
        self.counts[f"stop: {kind}"] += 1
        is_as_planned = result.stdout or error_kind == "timeout"
        if (result.state, result.error.kind) != ("rolled_back", error_kind) or not is_as_planned:
            result.raise_for_error()
        if self.rollback != "all" and "ClosedFiles" in model:
            self.model["ClosedFiles"] = model["ClosedFiles"]

    def kill_between_steps(self):
        worker = self.run("os.getpid()").value
        self.session.checkpoint().discard()  # This waits for the standby.
        with open(os.pidfd_open(worker)) as process:
            os.kill(worker, signal.SIGKILL)
            assert select.select([process], [], [], PATIENCE)[0]
        (warning,) = self.run("pass").warnings
        assert "no variable was lost" in warning
        self.warnings.remove(warning)

    def checkpoint(self):
        if len(self.checkpoints) >= 5:
            self.checkpoints.pop(self.random.randrange(5))[0].discard()
        self.checkpoints.append((self.session.checkpoint(), dict(self.model)))

    def restore(self):
        if not self.checkpoints:
            self.checkpoint()
        checkpoint, model = self.random.choice(self.checkpoints)
        self.stopped_model, self.model = self.model, dict(model)
        self.warnings += self.session.restore(checkpoint)

    def reset(self):
        self.session.reset()
        self.run("import os, shutil; shutil.rmtree('closed', True)").raise_for_error()
        self.run("for name in os.listdir(): os.remove(name)").raise_for_error()
        self.set_up()

    def get_variable(self):
        assert self.session.get_variable("given") == self.model["given"]

    def set_variables(self):
        self.session.set_variables({"given": (value := self.random.randrange(1000))})
        self.model["given"] = value

    def set_tools(self):
        version = self.random.randrange(1000)
        self.session.set_tools({"version": lambda: version, "cancel": self.session.cancel})
        self.model["version"] = version

    def write_file(self):
        if "ClosedFiles" in self.parts:
            path, data = self.random.choice(PARTS["ClosedFiles"].NAMES), self.random.randbytes(9)
            self.session.write_file(path, data)
            self.model["ClosedFiles"] = self.model["ClosedFiles"] | {path: data}

    def read_files(self):
        paths = [path for path in self.session.list_files() if path.startswith("closed/")]
        found = {path: self.session.read_file(path) for path in paths}
        assert found == self.model.get("ClosedFiles", {})

    def fork(self):
        """The writer is held meanwhile, since a fork's would write to the same files."""
        has_writer = "Writer" in self.parts
        self.run("guard.acquire()" * has_writer).raise_for_error()
        with self.session.fork() as fork:
            self.check(fork)
            fork.run(self.changes([name for name, one in self.parts.items() if one.is_private])[0])
        self.run("guard.release()" * has_writer).raise_for_error()

    def save(self):
        with tempfile.TemporaryDirectory() as folder:
            self.session.save(Path(folder, "saved"))

    def operate(self, without=()):
        """Up to two host calls and then one action, with no step between to hide a fault."""
        for choices, count in ((HOST_CALLS, self.random.randrange(3)), (ACTIONS, 1)):
            shares = {name: share for name, share in choices.items() if name not in without}
            for name in self.random.choices(list(shares), list(shares.values()), k=count):
                self.trail.append(name)
                self.counts[name] += 1
                getattr(self, name)()
        self.check()
