"""Inspect's own suite, which acts only through the sandbox, and what that leaves out."""

import uuid
from contextlib import suppress
from pathlib import Path

import anyio
import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, python
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxTimeoutError,
    SandboxUnavailableError,
)
from inspect_ai.util._sandbox.limits import override_max_exec_output_size
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

pytestmark = pytest.mark.anyio

NEED_ANOTHER_USER = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def sandbox_env(request):
    if request.node.originalname in NEED_ANOTHER_USER:
        request.node.add_marker(pytest.mark.xfail(reason="a session has one user"))
    kind = registry_find_sandboxenv("stepbox")  # By the entry point.
    environments = await kind.sample_init("task", None, {})
    yield environments["default"]
    await kind.sample_cleanup("task", None, environments, False)


def processes_with(marker):
    """As the host sees them. The suite's own look passes if `ps` fails."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [file] * (marker.encode() in file.read_bytes())
    return found


async def test_a_timeout_kills_the_command_and_its_children_as_seen_from_outside(sandbox_env):
    marker = uuid.uuid4().hex
    child = f"sh -c 'sleep 200; : {marker}'"

    async def hang():
        with pytest.raises(SandboxTimeoutError) as caught:
            await sandbox_env.exec(
                ["sh", "-c", f"echo a; {child} & setsid {child} & wait"], timeout=5
            )
        assert (caught.value.reason, caught.value.truncated_output) == ("command", "a\n")

    async with anyio.create_task_group() as group:
        group.start_soon(hang)
        with anyio.fail_after(5):
            while len(processes_with(marker)) < 3:
                await anyio.sleep(0.02)
    assert processes_with(marker) == []


async def test_ps_shows_a_job_so_the_suites_own_look_means_something(sandbox_env):
    await sandbox_env.exec(["sh", "-c", "sleep 201 &"])
    with anyio.fail_after(60):
        while "sleep 201" not in (listed := await sandbox_env.exec(["ps", "aux"])).stdout:
            assert listed.success
    assert listed.success


async def test_too_much_output_raises(sandbox_env):
    with override_max_exec_output_size(1000), pytest.raises(OutputLimitExceededError):
        await sandbox_env.exec(["seq", "1000"])


async def test_a_closed_sandbox_is_unavailable(sandbox_env):
    await type(sandbox_env).sample_cleanup("task", None, {"default": sandbox_env}, True)
    with pytest.raises(SandboxUnavailableError):
        await sandbox_env.exec(["true"])


def test_an_evaluation_with_files_a_setup_and_a_config(tmp_path):
    from stepbox.integrations.inspect_ai import StepboxConfig

    outputs = [
        ModelOutput.for_tool_call("mockllm", "bash", {"command": "cat a b; echo $COLOUR"}),
        ModelOutput.for_tool_call("mockllm", "python", {"code": "print(6 * 7)"}),
        ModelOutput.from_content("mockllm", "done"),
    ]
    for output in outputs:
        output.usage = ModelUsage()  # Or the mock would fetch a tokenizer.
    config = StepboxConfig(policy={"env": {"COLOUR": "red"}}, limits={"memory": "1GiB"})
    task = inspect_ai.Task(
        [Sample("go", files={"a": "one "}, setup="#!/bin/sh\nprintf 'two ' > b")],
        solver=[use_tools(bash(), python()), generate()],
        sandbox=SandboxEnvironmentSpec("stepbox", config),
    )
    model = get_model("mockllm/model", custom_outputs=outputs)
    [log] = inspect_ai.eval(task, model, log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error
    answers = [each.text for each in log.samples[0].messages if each.role == "tool"]
    assert answers == ["one two red\n", "42\n"]
    assert read_eval_log(log.location).eval.sandbox.config == config
