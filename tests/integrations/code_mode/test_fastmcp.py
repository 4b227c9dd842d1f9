import asyncio
import os

import pytest
from fastmcp import Client, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.experimental.transforms.code_mode import CodeMode

from integrations import agent_steps as steps
from processes import eventually
from stepbox import Limits
from stepbox.integrations.fastmcp import StepboxSandboxProvider


def execute(*codes, provider=None, **options):
    mode = CodeMode(sandbox_provider=provider or StepboxSandboxProvider(), **options)
    server = FastMCP("shop", transforms=[mode])
    server.tool(steps.price)

    async def main():
        async with Client(server) as client:
            calls = (client.call_tool("execute", {"code": c}, raise_on_error=False) for c in codes)
            return [await call for call in calls]

    return asyncio.run(main())


def run(code, **options):
    return asyncio.run(StepboxSandboxProvider().run(code, **options))


def test_fastmcps_code_mode_runs_real_python():
    code = """
import asyncio, statistics
prices = await asyncio.gather(*[call_tool("price", {"ticker": "ACME"}) for _ in range(2)])
return {"mean": statistics.mean(each["result"] for each in prices)}
"""
    mean, picture, apart = execute(code, steps.DRAW, "prices")
    assert mean.data == {"mean": 12.5}
    assert picture.content[-1].data.startswith(steps.PNG_IN_BASE64)
    assert apart.is_error and "NameError" in apart.content[0].text


def test_each_failure_reaches_the_model():
    replies = execute(
        "await call_tool('absent', {})",
        "await call_tool('price', {'symbol': 'ACME'})",
        "for _ in range(3):\n    await call_tool('price', {'ticker': 'ACME'})",
        "x = 1\nreturn sum(range(10**13))",
        "return (",
        "return open('/etc/shadow').read()",
        provider=StepboxSandboxProvider(limits=steps.LIMITS),
        max_tool_calls=2,
    )
    told = [
        "Unknown tool",
        "Valid parameters",
        "limit exceeded",
        "line 2",
        "SyntaxError",
        "Permission",
    ]
    for reply, part in zip(replies, told, strict=True):
        assert reply.is_error and part in reply.content[0].text


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("return 1, 'é'", [1, "é"]),
        ("s = 'é'; return s; return 2", "é"),
        ("return *[1], 2", [1, 2]),
        ("return(\n1 +\n2)  # three", 3),
        ('return """a\n  return b"""', "a\n  return b"),
        ("def f():\n    return 1\nfor n in range(9):\n    if n > f(): return n\nreturn 0", 2),
        ("try:\n    return 1\nexcept:\n    return 2", 1),
        ("x = 1\r\nreturn x", 1),
        ("return\n1", None),
        ("from math import *\nfloor(2.5)", 2),
        ("print('only this')", "only this"),
        ("print('only this')\nreturn", "only this"),
        ("import datetime\nreturn {'day': datetime.date(2024, 1, 2)}", {"day": "2024-01-02"}),
    ],
)
def test_a_return_at_the_top_level_is_as_in_a_function(code, value):
    assert run(code) == value


@pytest.mark.parametrize(
    ("block", "told"),
    [
        ("with (plain() as a,\n plain()): return a", ["commit", "commit"]),
        ("async with waiting() as a:\n    with plain():\n        return a", ["commit", "commit"]),
        ("with suppress(KeyError), plain():\n    return {}[0]\nreturn 1", ["undo"]),
    ],
)
def test_a_return_leaves_a_with_block_as_a_success(block, told):
    code = """
from contextlib import asynccontextmanager, contextmanager, suppress
@contextmanager
def plain():
    try:
        yield 1
    except BaseException:
        note("undo")
        raise
    note("commit")
@asynccontextmanager
async def waiting():
    yield 1
    await note("commit")
"""
    notes = []
    assert run(code + block, external_functions={"note": notes.append}) == 1
    assert notes == told


def test_inputs_are_variables_and_any_function_may_be_awaited():
    functions = {"double": lambda n: 2 * n}
    assert run("return await double(n)", inputs={"n": 4}, external_functions=functions) == 8
    with pytest.raises(ToolError, match="did not run"):
        run("#" * (5 << 20))


def test_a_cancelled_run_ends_its_worker():
    async def main():
        started = asyncio.get_running_loop().create_future()
        provider = StepboxSandboxProvider(limits=Limits(timeout=120))
        code = "import os\nawait started(os.getcwd())\nsum(range(10**13))"
        task = asyncio.create_task(
            provider.run(code, external_functions={"started": started.set_result})
        )
        workspace = await started
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return workspace

    workspace = asyncio.run(main())
    assert eventually(lambda: not os.path.exists(workspace))
