import errno
from contextlib import closing

import anyio
import pytest
from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import (
    Workspace,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

import stepbox
from security.harness import HIDES_FILES
from server import Server
from stepbox.integrations.pydantic_ai import StepboxWorkspace

pytestmark = pytest.mark.anyio
SHELL = stepbox.Policy(shell=True)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def workspaces(pool):
    return StepboxWorkspace(pool=pool)


@pytest.fixture(scope="class", params=["local", "remote"])
def local_or_remote(request):
    if request.param == "local":
        with closing(StepboxWorkspace()) as workspaces:
            yield workspaces
    else:
        with Server("--shell") as server, stepbox.connect(server.url) as pool:
            yield StepboxWorkspace(pool=pool)


@pytest.mark.slow
class TestTheFrameworksSuite(WorkspaceBackendSuite):
    @pytest.fixture
    def workspaces(self, local_or_remote):
        return local_or_remote

    @pytest.fixture
    def backend(self, workspaces):
        yield (backend := workspaces.backend())
        if backend.ref:
            workspaces.delete(backend.ref)

    @pytest.fixture
    def fresh_backend(self, workspaces):
        return workspaces.backend

    @pytest.fixture
    def attach_backend(self, workspaces):
        return workspaces.backend

    @pytest.fixture
    def destroy_environment(self, workspaces):
        return lambda backend: anyio.to_thread.run_sync(workspaces.delete, backend.ref)

    async def test_permission_denied_uses_builtin_error(self, backend):
        """The suite's own skips for root, who overrides no permission in a session."""
        workspace = Workspace(backend)
        await workspace.run("echo data > file; chmod 000 file", shell=True)
        with pytest.raises(PermissionError):
            await workspace.read_bytes("file")
        with pytest.raises(PermissionError):
            await workspace.write_bytes("file", b"changed")


async def test_a_later_run_goes_on_in_the_workspace_of_its_history(workspaces):
    def model(messages, info):
        last = messages[-1].parts[0]
        if last.part_kind == "user-prompt":
            return ModelResponse([ToolCallPart("shell", {"command": last.content})])
        return ModelResponse([TextPart(last.content)])

    agent = Agent(FunctionModel(model), capabilities=[workspaces])

    @agent.tool
    async def shell(ctx: RunContext, command: str) -> str:
        return f"[{(await ctx.workspace.run(command, shell=True)).stdout}]"

    first = await agent.run("printf kept > file")
    assert (await agent.run("cat file", message_history=first.all_messages())).output == "[kept]"
    assert (await agent.run("cat file")).output == "[]"


async def test_a_ref_reaches_no_other_session_of_the_pool(pool, workspaces):
    with pool.attach("alice") as session:
        session.exec("touch file")
    for name in ("alice", "workspace-" + "0" * 32):
        ref = WorkspaceRef(provider="stepbox", id=name)
        workspaces.delete(ref)
        with pytest.raises(WorkspaceUnavailableError):
            await workspaces.backend(ref).working_dir()
    with pool.attach("alice") as session:
        assert session.list_files() == ["file"]
    assert workspaces.get_workspace(None, ref=WorkspaceRef(provider="other", id="a")) is None


@pytest.mark.parametrize("has_store", [False, True])
async def test_one_that_was_put_away_comes_from_the_store_or_is_unavailable(tmp_path, has_store):
    with stepbox.Pool(policy=SHELL, max_named=1, store=tmp_path if has_store else None) as pool:
        workspaces = StepboxWorkspace(pool=pool)
        backend = workspaces.backend()
        await backend.run(["touch", "file"])
        await workspaces.backend().working_dir()
        for _ in range(2):
            if has_store:
                assert (await backend.run(["ls"])).stdout == "file\n"
            else:
                with pytest.raises(WorkspaceUnavailableError):
                    await backend.run(["ls"])


async def test_exists_is_right_while_a_command_runs(workspaces):
    workspace = Workspace(workspaces.backend())
    async with anyio.create_task_group() as group:
        group.start_soon(workspace.run, ["sh", "-c", "mkdir folder; touch file; sleep 1"])
        with anyio.fail_after(100):
            while not await workspace.exists("file"):
                await anyio.sleep(0.01)
        found = [await workspace.exists(path) for path in ("folder", "absent", "/usr/bin/env")]
    assert found == [True, False, True]


async def test_each_limit_is_told_in_the_frameworks_way(pool):
    limits = stepbox.Limits(output=1000, disk="1MiB", value_size="4MiB", timeout=120)
    backend = StepboxWorkspace(pool=pool, limits=limits).backend()
    with pytest.raises(WorkspaceOutputLimitError) as caught:
        await backend.run(["seq", "1000"])
    whole = "".join(f"{n + 1}\n" for n in range(1000))
    assert caught.value.limit == 1000 and whole.startswith(caught.value.stdout or "?")
    with pytest.raises(WorkspaceTimeoutError):
        await backend.run(["sleep", "200"], timeout=0.1)
    with pytest.raises(OSError) as caught:
        await backend.read_bytes("/dev/zero")
    assert caught.value.errno == errno.EFBIG
    for size, number in ((5 << 20, errno.EFBIG), (2 << 20, errno.ENOSPC)):
        with pytest.raises(OSError) as caught:
            await backend.write_bytes("large", bytes(size))
        assert caught.value.errno == number
    assert (await backend.run("rm -f large; kill -TERM $$", shell=True)).exit_code == 143


async def test_file_calls_are_confined_and_only_a_refusal_is_explained(workspaces, tmp_path):
    backend = workspaces.backend()
    for refused in (backend.read_bytes(__file__), backend.list_dir(__file__.rpartition("/")[0])):
        with pytest.raises(FileNotFoundError if HIDES_FILES else PermissionError):
            await refused
    (tmp_path / "file").write_text("the host's")
    try:  # A private /tmp takes the file, under the same path.
        await backend.write_bytes(str(tmp_path / "file"), b"changed")
    except PermissionError:
        pass
    assert (tmp_path / "file").read_text() == "the host's"
    assert "stepbox: " in (await backend.run(["cat", __file__])).stderr
    assert (await backend.run(["false"])).stderr == ""
