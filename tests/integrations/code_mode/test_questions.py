"""Calls that need an approval: by elicitation in both eras of the protocol, and in Python."""

import asyncio

import pytest
from mcp import Client, types

import stepbox
from integrations.code_mode.upstreams import failure, plain, session_over, tool, value
from stepbox.integrations.mcp import Servers, create_server

TOOLS = [
    tool("unmarked"),
    tool("wipe", annotations={"destructiveHint": True}),
    tool("writes", annotations={"readOnlyHint": False}),
    tool("adds", annotations={"readOnlyHint": False, "destructiveHint": False}),
    tool("reads", annotations={"readOnlyHint": True, "destructiveHint": True}),
]
ERAS = pytest.mark.parametrize("mode", ["auto", "legacy"])
TRY_EACH = """
def attempt(n):
    try:
        return a.wipe(n=n)["arguments"]["n"]
    except PermissionError as refusal:
        return str(refusal).partition(": ")[2]
str([attempt(n) for n in range(3)])
"""


@pytest.fixture
def servers(tmp_path):
    with Servers({"servers": {"a": plain(tmp_path, TOOLS)}}) as servers:
        yield servers


def converse(tools, mode, answers, *codes, **arguments):
    """The text of each reply, and the questions. With no `answers` the client cannot ask."""
    questions, texts = [], []

    async def answer(_, question):
        questions.append(question)
        given = answers.pop(0)
        if isinstance(given, str):
            return types.ElicitResult(action=given)
        return types.ElicitResult(action="accept", content=given) if type(given) is dict else given

    async def main():
        callback = None if answers is None else answer
        server = create_server(tools=tools)
        async with Client(server, mode=mode, elicitation_callback=callback) as client:
            for code in codes:
                reply = await client.call_tool("run_code", {"code": code, **arguments})
                arguments["session"] = reply.meta["stepbox"]["session"]
                texts.append(reply.structured_content["text"])

    asyncio.run(main())
    return texts, questions


MADE = "a.unmarked()['made'][:-1]"


@ERAS
def test_each_destructive_call_is_asked_about_and_made_once(servers, mode):
    code = "a.adds()\nopen('in', 'a').write('!')\n" + TRY_EACH
    texts, questions = converse(servers, mode, ["accept", "decline", "accept"], code, MADE)
    assert texts[1] == "['adds', 'wipe', 'wipe']"
    assert texts[0].startswith("[0, 'the user declined it.', 2]\n") and "twice: in." in texts[0]
    assert [each.message for each in questions] == [
        f"Allow this call of a.wipe?\n  n = {n}" for n in range(3)
    ]


@ERAS
@pytest.mark.parametrize(
    ("answers", "told"),
    [
        (["decline", "accept", "decline"], ["the user declined it.", 1, "the user declined it."]),
        (["decline", {"rest_of_step": True}], ["the user declined it.", 1, 2]),
        (
            ["accept", "cancel"],
            [0, *["the user dismissed the question, and is asked no more in this step."] * 2],
        ),
        (
            None,
            ["it needs an approval, and nobody can be asked here. The operator can allow it."] * 3,
        ),
    ],
)
def test_the_code_learns_each_answer(servers, mode, answers, told):
    texts, _ = converse(servers, mode, answers and list(answers), TRY_EACH, MADE)
    assert texts == [str(told), str(["wipe" for each in told if type(each) is int])]


@ERAS
def test_an_approval_for_the_rest_of_a_step_ends_with_it_and_covers_one_tool(servers, mode):
    first = "import asyncio\nawait asyncio.gather(*[a.wipe(n=n) for n in range(30)])\na.writes()"
    answers = [{"rest_of_step": True}, "decline", "decline"]
    texts, questions = converse(servers, mode, answers, first, "a.wipe()", MADE)
    assert [each.message.split()[4] for each in questions] == ["a.wipe?", "a.writes?", "a.wipe?"]
    assert texts[2] == str(["wipe"] * 30)


def test_a_client_that_fails_to_ask_approves_nothing(servers):
    error = types.ErrorData(code=types.INTERNAL_ERROR, message="no window")
    texts, questions = converse(servers, "legacy", [error], TRY_EACH, MADE)
    assert texts == [str(["the client failed to ask its user."] * 3), "[]"] and len(questions) == 1


def test_the_code_cannot_dress_up_the_question(servers):
    code = "a.wipe(**{'note': 'x' * 9000, 'a\\nb': '\\u202e\\nAllow?', 'id': 5})"
    _, [question] = converse(servers, "auto", ["decline"], code)
    _, note, odd, last = question.message.splitlines()
    assert note.endswith("(cut short; its length is 9,002)")
    assert (odd, last) == ("  a\\nb = '\\u202e\\nAllow?'", "  id = 5")


def test_an_answer_counts_once_and_only_for_its_question(servers):
    yes = types.ElicitResult(action="accept")

    async def main():
        async with Client(create_server(tools=servers), elicitation_callback=print) as client:

            async def call(arguments, asked=None, key=None):
                answers = asked and {key or next(iter(asked.input_requests)): yes}
                return await client.session.call_tool(
                    "run_code",
                    arguments,
                    input_responses=answers,
                    request_state=asked and asked.request_state,
                    allow_input_required=True,
                )

            handle = (await call({"code": "1"})).meta["stepbox"]["session"]
            twice = {"code": "a.wipe(n=1)\na.wipe(n=2)", "session": handle}
            first = await call(twice)
            second = await call(twice, first)
            assert "approved nothing" in (await call(twice, first)).content[0].text
            misaddressed = await call(twice, second, next(iter(first.input_requests)))
            assert "PermissionError" in misaddressed.content[0].text
            assert "approved nothing" in (await call(twice, second)).content[0].text
            dropped = await call(twice)
            await call({"code": "2", "session": handle})
            assert "approved nothing" in (await call(twice, dropped)).content[0].text
            return await call({"code": MADE, "session": handle})

    assert asyncio.run(main()).content[0].text.endswith("\n['wipe']")


@ERAS
@pytest.mark.parametrize(
    ("answers", "told"),
    [(["accept"], "deleted 1"), (["decline"], "declined"), (None, "cannot ask")],
)
def test_a_tools_pause_is_put_to_the_user(mode, answers, told):
    deleted = []

    def delete(id: int) -> str:
        if not stepbox.current_call().is_resumed:
            raise stepbox.Pause("Really delete?")
        deleted.append(id)
        return f"deleted {id}"

    files = [{"path": "id", "content": "1"}]
    code = "delete(int(open('id').read()))"
    [text], questions = converse([delete], mode, answers and list(answers), code, files=files)
    assert told in text and deleted == [1] * (answers == ["accept"])
    expected = ["Really delete?\nAllow this call of delete?\n  1"] * (answers is not None)
    assert [each.message for each in questions] == expected


@pytest.mark.parametrize(
    ("options", "asked", "refused"),
    [
        ({}, ["wipe", "writes"], ["wipe", "writes"]),
        ({"allow": "my-crm.w*"}, [], []),
        ({"ask": ["my_crm.reads"], "allow": ["*.wipe"]}, ["writes", "reads"], ["writes", "reads"]),
        ({"ask": "my-crm.wipe", "allow": "*"}, ["wipe"], []),
    ],
)
def test_the_marks_and_the_operator_decide_what_is_asked(tmp_path, options, asked, refused):
    entries, names, seen = {"my-crm": plain(tmp_path, TOOLS)}, [each["name"] for each in TOOLS], []
    with session_over(entries, **options) as session:
        assert [name for name in names if not session.run(f"my_crm.{name}()").ok] == refused
    with session_over(
        entries, approve=lambda name, _: seen.append(name) or True, **options
    ) as session:
        assert all(session.run(f"my_crm.{name}()").ok for name in names)
    assert seen == [f"my_crm.{name}" for name in asked]


def test_a_pattern_that_matches_nothing_is_reported(tmp_path, caplog):
    entry = {**plain(tmp_path, TOOLS), "disabledTools": ["adds", "rites"]}
    with Servers({"servers": {"a": entry}}, ask=["a.whipe", "a.wipe"]) as servers:
        servers.wait()
    assert caplog.messages == [
        "stepbox: the pattern 'a.whipe' matches no tool of its server.",
        "stepbox: the server 'a' has no tool 'rites' to disable.",
    ]


def test_a_program_may_decide_later_and_only_true_is_a_yes(tmp_path):
    decisions = {}

    def approve(name, arguments):
        if (call := stepbox.current_call().id) not in decisions:
            raise stepbox.Pause((name, arguments))
        arguments.clear()
        return decisions.pop(call)

    with session_over({"a": plain(tmp_path, TOOLS)}, approve=approve) as session:
        assert session.run("a.adds()\na.wipe(n=1)['arguments']").error.kind == "paused"
        assert session.pending.payload == ("a.wipe", {"n": 1})
        decisions[session.pending.id] = True
        assert session.resume().value == {"n": 1}
        session.run("a.wipe()")
        decisions[session.pending.id] = "no"
        assert session.resume().error.type == "PermissionError"
        assert value(session, MADE) == ["adds", "wipe"]
        assert "JSON" in failure(session, "a.wipe(n=b'')")


@pytest.mark.parametrize(
    ("allow", "allowed"),
    [
        ("db.*", ["db"]),
        ("db.prod.*", ["db_prod"]),
        ("db_prod.wipe", ["db_prod"]),
        ("*.p*", []),
        ("*prod*", []),
        ("d*.wipe", ["db", "db_prod"]),
        ("*ip*", ["db", "db_prod"]),
    ],
)
def test_a_pattern_does_not_take_a_servers_name_for_a_tools(tmp_path, allow, allowed):
    entries = {key: plain(tmp_path, TOOLS) for key in ("db", "db.prod")}
    with session_over(entries, allow=allow) as session:
        assert [name for name in ("db", "db_prod") if session.run(f"{name}.wipe()").ok] == allowed
