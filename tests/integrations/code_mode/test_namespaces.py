"""A server's tools as the code has them."""

import asyncio

import pytest

from integrations.code_mode.upstreams import CRM, failure, plain, session_over, tool, value
from processes import eventually
from stepbox import AsyncSession, Limits, Session, expose
from stepbox.integrations.mcp import Servers
from stepbox.integrations.prompt import describe


@pytest.fixture(scope="module")
def servers():
    with Servers({"mcpServers": {"crm": CRM}}) as servers:
        assert servers.wait() == {}
        yield servers


@pytest.fixture
def session(servers):
    with Session(tools=servers, notebook=True) as session:
        yield session


def test_a_result_is_data_of_the_type_that_the_prompt_shows(servers, session):
    result = session.run("crm.find_account('Acme')")
    assert result.value == {"id": 7, "name": "Acme", "zone": "Asia/Tokyo"}
    assert [call.name for call in result.tool_calls] == ["crm.find_account"]
    prompt = describe(tools=servers)
    assert "def crm.find_account(name: str) -> Account:" in prompt
    assert "class Account(TypedDict):\n    id: int" in prompt
    assert "def crm.export(size: int) -> str:" in prompt
    assert "Customers and their accounts." in prompt


def test_calls_may_be_awaited_together_or_made_by_threads(session):
    code = """
import asyncio, concurrent.futures
awaited = await asyncio.gather(*[crm.export(size) for size in (1, 2)])
awaited + list(concurrent.futures.ThreadPoolExecutor(2).map(crm.export, (3, 4)))
"""
    assert value(session, code) == ["x", "xx", "xxx", "xxxx"]


def test_an_async_session_has_them_too(servers):
    async def main():
        async with AsyncSession(tools=servers) as session:
            return await session.run("crm.export(size=2)")

    assert asyncio.run(main()).value == "xx"


@pytest.mark.parametrize(
    ("code", "start", "part"),
    [
        (
            "crm.find_account('Zed')",
            "RuntimeError: crm.find_account failed",
            "nobody is called Zed",
        ),
        ("crm.find_account()", "TypeError: find_account(name)", "missing"),
        ("crm.find_acount('Acme')", "AttributeError", "Did you mean find_account"),
        ("crm('Acme')", "TypeError", "not callable"),
        ("crm.export(float('nan'))", "TypeError", "only what JSON can hold"),
        ("crm.export(b'1')", "TypeError", "base64"),
        ("crm.export('\\ud800')", "TypeError", "surrogate"),
        ("crm.export(range(10**12))", "TypeError", "range"),
    ],
)
def test_a_mistake_is_an_exception_and_costs_no_connection(session, code, start, part):
    before = value(session, "crm.process()")
    assert (text := failure(session, code)).startswith(start) and part in text
    assert value(session, "crm.process()") == before


def test_a_large_result_stays_in_its_variable(session):
    assert str(session.run("text = crm.export(5_000_000)")) == "(no output)"
    assert value(session, "len(text)") == 5_000_000


@pytest.mark.parametrize("format", ["png", "jpeg", "webp"])
def test_a_picture_can_be_shown(session, format):
    result = session.run(f"crm.logo({format!r})")
    assert [png[:4] for png in result.images] == [b"\x89PNG"]


def test_files_and_links_are_carried_over(session):
    value(session, "text, notes, link = crm.report()\ncrm.read_resource(link.uri).save(link.name)")
    assert value(session, "text, notes.text, link.data") == ("Two files.", "né", None)
    assert session.read_file("contract.pdf") == b"%PDF\xff"
    assert "only a link" in failure(session, "link.save('x')")
    assert value(session, "p = crm.profile()\np['id'], p['_files'][0].mime_type") == (
        7,
        "image/png",
    )


def test_the_code_can_look_at_a_namespace(session):
    assert "find_account" in value(session, "dir(crm)")
    signature = "import inspect\nstr(inspect.signature(crm.find_account))"
    assert value(session, signature) == "(name: str) -> Account"
    assert "Looks up a customer's account." in session.run("crm.find_account?").stdout
    assert "crm.find_account: Looks up a customer's account.\n" in session.run("help(crm)").stdout
    for code in ("help(crm.find_account)", "help('crm.find_account')"):
        assert "class Account(TypedDict)" in session.run(code).stdout
    assert "crm: Customers" in session.run("help()").stdout
    assert "search_tools(query: str" in session.run("help(search_tools)").stdout
    assert "Return the number of items" in session.run("help(len)").stdout
    assert "help(crm)" in str(session.run("crm"))
    found = value(session, "search_tools('remove a customer')")
    assert found.startswith("def crm.delete_account(id: int, reason: str = '')")
    assert "It needs the user's approval." in found


def test_variables_outlast_a_runaway_a_fork_and_a_save(servers, session, tmp_path):
    value(session, "find, alias, logo = crm.find_account, crm, crm.logo()")
    assert session.run("sum(range(10**13))", limits=Limits(timeout=0.2)).state == "rolled_back"
    report = session.save(tmp_path / "saved")
    assert (report.lost, report.warnings) == ({}, [])
    code = "find('Acme')['id'], alias.export(1), logo.data[:4]"
    with session.fork() as fork, Session.load(tmp_path / "saved", tools=servers) as loaded:
        assert value(fork, code) == value(loaded, code) == (7, "x", b"\x89PNG")
    session.reset()
    assert value(session, "crm.export(1)") == "x"
    session.set_tools({})
    assert failure(session, "crm").startswith("NameError")


def test_a_new_servers_change_of_tools_is_followed(session):
    assert "refund" not in value(session, "search_tools('pay money back')")
    value(session, "crm.unlock()")
    assert eventually(lambda: "crm.refund" in value(session, "search_tools('pay money back')"))


def test_an_older_servers_pages_and_changes_are_followed(tmp_path):
    with session_over({"a": plain(tmp_path, [f"t{n}" for n in range(7)], page=2)}) as session:
        assert value(session, "dir(a)") == [f"t{n}" for n in range(7)]
        value(session, f"a.t6(become={[tool('bake')]}, notify=True)")
        assert "def a.bake(" in value(session, "search_tools('bake')")
        assert failure(session, "a.t6()").startswith("AttributeError")
        value(session, f"a.bake(become={[tool('unannounced')]})")
        assert value(session, "a.unannounced()['name']") == "unannounced"


def test_any_name_becomes_one_that_python_takes(tmp_path):
    names = ["get-weather", "get_weather", "import", "2fa", "__dir__", "__dir__tool", "a.b"]
    entries = {key: plain(tmp_path, names) for key in ("my-crm", "open", "help")}
    with session_over(entries) as session:
        calls = "[getattr(my_crm, name)()['name'] for name in dir(my_crm)]"
        assert sorted(value(session, calls)) == sorted(names)
        assert value(session, "my_crm.get_weather()['name']") == "get_weather"
        assert value(session, "open_2.import_()['name'], help_2._2fa()['name']") == (
            "import",
            "2fa",
        )


def test_the_code_is_told_how_to_get_back_a_namespace_that_an_import_hid(tmp_path):
    with session_over({"time": plain(tmp_path), "crm": plain(tmp_path)}) as session:
        assert "`import time as module`" in failure(session, "time.sleep(1)")
        assert "`del time` brings that back" in str(session.run("import time\ntime.echo()"))
        assert value(session, "del time\ntime.echo()['name']") == "echo"
        assert "crm is already defined" in str(session.run("import crm"))


def test_arguments_of_common_types_are_sent_as_json(tmp_path):
    code = """
import datetime, decimal, numpy
a.echo(day=datetime.date(2024, 1, 2), sum=decimal.Decimal("1.10"), ids=numpy.arange(2),
       n=numpy.int64(3), pair=(1, None))["arguments"]
"""
    with session_over({"a": plain(tmp_path)}) as session:
        expected = {"day": "2024-01-02", "sum": "1.10", "ids": [0, 1], "n": 3, "pair": [1, None]}
        assert value(session, code) == expected


def test_only_what_a_schema_marks_as_wrapped_is_unwrapped(tmp_path):
    schema = {"type": "object", "properties": {"result": {"type": "integer"}}}
    marked = tool("marked", outputSchema={**schema, "x-fastmcp-wrap-result": True})
    with session_over(
        {"a": plain(tmp_path, [marked, tool("bare", outputSchema=schema)])}
    ) as session:
        value(session, "answer = {'content': [], 'structuredContent': {'result': 1}}")
        assert value(session, "a.marked(answer=answer), a.bare(answer=answer)") == (
            1,
            {"result": 1},
        )
        assert "-> int:" in session.run("help(a.marked)").stdout
        wrong = "a.bare(answer={'content': [], 'structuredContent': {'result': 'one'}})"
        assert value(session, wrong) == {"result": "one"}
        text = "a.marked(answer={'isError': True, 'content': []})"
        assert failure(session, text).endswith("its server gave no reason")


def test_a_schema_that_cannot_be_read_costs_only_its_types(tmp_path, caplog):
    odd = {"name": "odd", "inputSchema": {"type": "object", "properties": {"x": {"anyOf": 1}}}}
    with session_over({"a": plain(tmp_path, [odd, "echo"])}) as session:
        assert value(session, "a.odd(x=1)['arguments'], a.echo()['name']") == ({"x": 1}, "echo")
    assert "the schema of a.odd cannot be read" in caplog.text


def test_a_method_of_a_class_named_as_a_server_is_still_a_method(servers):
    class crm:
        def export(self):
            return "the method"

    with Session(tools=servers, variables={"it": expose(crm(), ["export"])}) as session:
        assert value(session, "it.export(), crm.export(1)") == ("the method", "x")


def test_an_import_that_hides_a_namespace_outlasts_being_sent_the_tools_again(tmp_path):
    with (
        Servers({"servers": {"time": plain(tmp_path)}}) as servers,
        Session(tools=servers) as session,
    ):
        value(session, "import time")
        session.set_tools(servers)
        assert value(session, "time.sleep(0)\ndel time\ntime.echo()['name']") == "echo"


def test_the_arguments_in_a_schemas_branches_are_shown_and_sent(tmp_path):
    def branch(name, kind):
        properties = {name: {"type": "integer"}, "kind": {"const": kind}}
        return {"properties": properties, "required": [name]}

    schema = {
        "type": "object",
        "properties": {"note": {"type": "string", "description": 5}},
        "allOf": [{"$ref": "#/$defs/base"}, {"$ref": "#"}],
        "oneOf": [branch("side", "square"), branch("radius", "circle")],
        "$defs": {"base": {"properties": {"id": {"type": "integer"}}, "required": ["id"]}},
    }
    with session_over({"a": plain(tmp_path, [tool("draw", inputSchema=schema)])}) as session:
        assert value(session, "a.draw(1, radius=2)['arguments']") == {"id": 1, "radius": 2}
        assert (
            "(id: int, note: str = ..., side: int = ..., kind: Literal['square'] | "
            "Literal['circle'] = ..., radius: int = ...)"
        ) in session.run("help(a.draw)").stdout


def test_a_type_that_cannot_be_read_is_not_shown_as_empty(tmp_path):
    schema = {"type": "object", "properties": {"x": {"properties": {"y": {"anyOf": 1}}}}}
    tools = [tool(name, inputSchema=schema) for name in ("first", "second")]
    with session_over({"a": plain(tmp_path, tools)}) as session:
        assert session.run("help(a.second)").stdout.startswith("def a.second(**kwargs)")


def test_a_malformed_answer_is_an_exception_that_says_the_call_was_made(tmp_path):
    def answering(data):
        picture = {"type": "image", "mimeType": "image/png", "data": data}
        return f"a.echo(answer={ {'content': [picture]} }).data"

    with session_over({"a": plain(tmp_path)}) as session:
        assert value(session, answering("QU\r\nJD")) == b"ABC"
        for code in (answering("----QUJD"), answering(None), "a.echo(answer={'isError': False})"):
            assert failure(session, code).startswith("RuntimeError: a.echo was called, and may")
        assert "NaTType" in failure(session, "import pandas\na.echo(day=pandas.NaT)")
