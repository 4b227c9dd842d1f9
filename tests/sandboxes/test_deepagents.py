import asyncio

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests

import stepbox
from stepbox.integrations.deepagents import StepboxSandbox

# They are of methods that deepagents itself supplies, and expect what its protocol rules out.
OUTDATED = (
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
class TestTheFrameworksSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with StepboxSandbox() as sandbox:
            assert sandbox.session.protections["tmp"], "the suite names paths in /tmp"
            yield sandbox

    @pytest.fixture(autouse=True)
    def expect_outdated_tests_to_fail(self, request):
        if request.node.originalname in OUTDATED:
            request.node.add_marker(pytest.mark.xfail(raises=AssertionError, reason="outdated"))


@pytest.fixture
def box():
    with StepboxSandbox() as sandbox:
        yield sandbox


def test_glob_and_write_do_as_the_protocol_says(box):
    folder = str(box.session.workspace)
    box.execute("mkdir a3.txt; touch a1.txt a2.txt b10.txt .hidden")
    for pattern, names in {
        "*.txt": ["a1.txt", "a2.txt", "b10.txt"],
        "a[1].txt": ["a1.txt"],
        "??.txt": ["a1.txt", "a2.txt"],
        ".*": [".hidden"],
    }.items():
        found = sorted(match["path"] for match in box.glob(pattern, folder).matches)
        assert found == [f"{folder}/{name}" for name in names]
    assert box.write(f"{folder}/a1.txt", "new").error is None
    assert box.session.read_file("a1.txt") == b"new"


def test_both_streams_come_in_order(box):
    response = box.execute("echo 1; echo 2 >&2; echo 3; exit 4")
    assert (response.output, response.exit_code, response.truncated) == ("1\n2\n3\n", 4, False)
    assert "syntax error" in box.execute("if").output.lower()


def test_a_timeout_is_a_result(box):
    response = box.execute("echo begun; sleep 600", timeout=1)
    assert response.exit_code == 124
    assert response.output.startswith("begun\nstepbox: The command was stopped")


def test_the_sessions_limits_come_before_the_usual_ones_and_after_the_calls():
    with StepboxSandbox(limits=stepbox.Limits(timeout=0.2, output=100)) as box:
        assert box.execute("sleep 600").exit_code == 124
        assert box.execute("sleep 0.4", timeout=0).exit_code == 0
        assert box.execute("seq 1000", timeout=60).truncated


def test_a_refusal_is_explained(box):
    response = box.execute(f"cat {__file__}")
    assert response.exit_code == 1 and "Policy" in response.output
    assert box.download_files([__file__])[0].error == "permission_denied"


def test_a_warning_waits_for_a_command_that_fails(tmp_path):
    with stepbox.Pool(policy=stepbox.Policy(shell=True)) as pool:
        with pool.session() as first:
            first.exec("touch ~/left")
            first.save(tmp_path / "saved")
        box = StepboxSandbox(pool.load(tmp_path / "saved"))
        assert box.execute("echo {}").output == "{}\n"
        assert "~/left" in box.execute("cat ~/left").output.partition("stepbox:")[2]
        assert box.execute("false").output == ""


def test_cancelling_stops_the_command(box):
    async def main():
        task = asyncio.create_task(box.aexecute("echo $$ > pid; exec sleep 200", timeout=250))
        while "pid" not in box.session.list_files():
            await asyncio.sleep(0.01)
        task.cancel()
        return await asyncio.wait_for(box.aexecute("kill -0 $(cat pid)"), 100)

    assert asyncio.run(main()).exit_code != 0


def test_the_callers_mistakes_raise(box):
    with pytest.raises(TypeError, match="not both"):
        StepboxSandbox(box.session, limits=stepbox.Limits())
    with stepbox.Pool() as pool, pytest.raises(ValueError, match="shell=True"):
        StepboxSandbox(pool=pool)


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def test_an_agent_writes_a_program_runs_it_and_gets_its_large_output(box):
    folder = str(box.session.workspace)
    calls = [
        ("write_file", {"file_path": f"{folder}/a.py", "content": "print(6 * 7)"}),
        ("execute", {"command": "python a.py"}),
        ("execute", {"command": "seq 100000"}),
    ]
    turns = [
        AIMessage("", tool_calls=[{"name": n, "args": a, "id": f"c{i}"}])
        for i, (n, a) in enumerate(calls)
    ]
    backend = CompositeBackend(default=box, routes={}, artifacts_root=folder)
    agent = create_deep_agent(Scripted(messages=iter([*turns, "done"])), backend=backend)
    messages = agent.invoke({"messages": "go"})["messages"]
    assert [each.text for each in messages if each.type == "tool"][1].startswith("42\n")
    assert box.execute("cat large_tool_results/* | grep -cx 50000").output == "1\n"
