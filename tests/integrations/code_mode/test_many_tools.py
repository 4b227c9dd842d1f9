"""The prompt and the search at 1,000 tools.

The tools are the operations of real services, with the names and texts that botocore has for them.
"""

import asyncio
import html
import re

import botocore.session
import pytest

from integrations.code_mode.upstreams import HERE, plain, value
from stepbox import Session
from stepbox._host.extension import Namespace
from stepbox.integrations.mcp import Servers, create_server
from stepbox.integrations.prompt import describe, searchable

REQUESTS = [
    line.split("\t") for line in (HERE / "requests.tsv").read_text().splitlines() if line[0] != "#"
]
SERVICES = sorted({name.partition(".")[0] for _, name, _ in REQUESTS})
TYPES = {"structure": "object", "map": "object", "list": "array", "boolean": "boolean"}


def text(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup.replace("</p>", "\n\n"))).strip()


def tools_of(service):
    model = botocore.session.Session().get_service_model(service)
    for operation in map(model.operation_model, model.operation_names):
        members = operation.input_shape.members if operation.input_shape else {}
        properties = {
            name: {
                "type": TYPES.get(shape.type_name, "string"),
                "description": text(shape.documentation),
            }
            for name, shape in members.items()
        }
        schema = {"type": "object", "properties": properties}
        yield {
            "name": operation.name,
            "description": text(operation.documentation),
            "inputSchema": schema,
        }


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("services")
    entries = {service: plain(folder, list(tools_of(service))) for service in SERVICES}
    with Servers({"mcpServers": entries}) as servers:
        assert servers.wait() == {}
        yield servers


def test_the_prompt_is_short_and_names_each_server(servers):
    prompt = asyncio.run(create_server(tools=servers).list_tools())[0].description
    print(f"{len(prompt):,} characters")
    counts = dict(re.findall(r"^- (\w+) \((\d+)\)", prompt, re.MULTILINE))
    assert len(counts) == len(SERVICES) and sum(map(int, counts.values())) >= 1000
    assert len(prompt) < 5000 and "def " not in prompt and "search_tools(" in prompt


@pytest.mark.parametrize("count", [1, 30, 1000])
def test_the_prompt_is_short_however_the_tools_are_spread(count):
    class Wordy(Namespace):
        def listing(self):
            return "Instructions. " * 500, dict.fromkeys(map(str, range(1000 // count)), text)

    tools = searchable({f"a_long_name_of_a_server_{n}": Wordy() for n in range(count)})
    assert len(describe(tools=tools, notebook=True)) < 3500


@pytest.mark.parametrize("part", [pytest.param("tuning", marks=pytest.mark.slow), "held out"])
def test_the_right_tool_is_among_the_first_five(servers, part):
    cases = [
        (name.replace("lambda.", "lambda_."), words) for of, name, words in REQUESTS if of == part
    ]
    missed = {}
    with Session(tools=servers) as session:
        for name, words in cases:
            assert name.partition(".")[2].lower() not in words.lower().split()
            found = re.findall(r"^def ([\w.]+)\(", value(session, f"search_tools({words!r})"), re.M)
            if name not in found[:5]:
                missed[words] = found
    print(f"{part}: {len(cases) - len(missed)} of {len(cases)}", *missed.items(), sep="\n")
    assert len(cases) == 50 and len(missed) <= 5
