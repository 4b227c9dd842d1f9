"""What real libraries show, where IPython is not installed. test_ipykernel.py has them with it."""

import io

import pytest
from PIL import Image

import stepbox
from stepbox import Limits
from stepbox.integrations.prompt import observation

PLOTLY = "application/vnd.plotly.v1+json"
HIDE_IPYTHON = """
import importlib.machinery, sys
class Hiding(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, *more):
        return None if name in ("IPython", "nbformat") else super().find_spec(name, *more)
sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Hiding
"""
SET_UP = """
import altair as alt, matplotlib.pyplot as plt, pandas as pd, plotly.graph_objects as go
from PIL import Image
assert "IPython" not in sys.modules
plt.rcParams["figure.figsize"] = 1, 1
table = pd.DataFrame({"city": ["Oslo", "Lima"], "sales": [3, 4]})
bars = go.Figure(go.Bar(y=[1, 2]))
chart = alt.Chart(table).mark_bar().encode(x="city", y="sales")
"""


@pytest.fixture(scope="module")
def session():
    with stepbox.Session(notebook=True, limits=Limits(timeout=120)) as session:
        session.run(HIDE_IPYTHON + SET_UP).raise_for_error()
        yield session


def size(png):
    return Image.open(io.BytesIO(png), formats=["PNG"]).size


@pytest.mark.parametrize(
    ("code", "mime_type", "text"),
    [
        ("display(table)", "text/html", "   city  sales\n0  Oslo      3\n1  Lima      4"),
        ("table.style.hide()", "text/html", "city | sales\nOslo | 3\nLima | 4"),
        ("bars.show()", PLOTLY, "[chart of type"),
        ("bars.show(renderer='browser')", PLOTLY, "[chart of type"),
        ("bars", PLOTLY, "[chart of type"),
        ("chart.show()", "text/html", "alt.Chart(...)"),
        ("table.plot();", "image/png", "[1 image]"),
        ("from IPython.display import Markdown\nMarkdown('# a')", "text/markdown", "# a"),
        ("from IPython.core.display import HTML\ndisplay(HTML('<p>&lt;</p>'))", "text/html", "<"),
        ("from IPython import display as d\nd.JSON({'a': 1})", "application/json", '{"a":1}'),
        ("import IPython\nIPython.display.SVG('<svg/>')", "image/svg+xml", "[output of type"),
        ("IPython.display.Math('x')", "text/latex", r"$\displaystyle x$"),
    ],
)
def test_what_is_shown_is_one_output(session, code, mime_type, text):
    result = session.run("from IPython import display as _\nimport IPython\n" + code)
    assert (result.error, result.stdout, result.stderr, result.warnings) == (None, "", "", [])
    assert [mime_type in output for output in result.outputs] == [True]
    assert str(result).startswith(text)


def test_a_jpeg_stays_one_and_is_also_an_image(session):
    session.run("Image.new('RGB', (3, 2)).save('a.jpg')")
    result = session.run("import IPython\nIPython.display.Image('a.jpg')")
    assert set(result.outputs[0]) == {"text/plain", "image/jpeg"}
    assert [size(png) for png in result.images] == [(3, 2)]


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("HTML(url='page.html')", "url"),
        ("Javascript('f()', lib='a.js')", "lib"),
        ("Image(url='a.png', width=5)", "width"),
        ("FileLink('a', url_prefix='b')", "url_prefix"),
    ],
)
def test_the_stand_in_warns_of_an_argument_that_it_ignores(session, call, name):
    (warning,) = session.run(f"import IPython\nshown = IPython.display.{call}").warnings
    assert f"ignores `{name}`" in warning


def test_each_cell_starts_on_a_new_figure(session):
    assert len(session.run("plt.plot([1, 2])").images) == 1
    assert session.run("plt.get_fignums()").value == []


@pytest.mark.parametrize("answer", ["figure", "axes", "{'plot': [figure], 'n': 1}"])
def test_a_figure_may_be_the_final_answer(session, answer):
    result = session.run(f"figure, axes = plt.subplots()\nfinal_answer({answer})")
    assert (result.error, result.is_final_answer, len(result.images)) == (None, True, 1)
    image = result.value["plot"][0] if "{" in answer else result.value
    assert image.size == size(result.images[0])


def test_a_chart_may_be_the_final_answer_but_no_other_object(session):
    result = session.run("final_answer(bars)")
    assert result.is_final_answer and result.outputs[0][PLOTLY]["data"][0]["type"] == "bar"
    assert session.run("final_answer(chart)").is_final_answer
    refused = session.run("final_answer(table.style)")
    assert (refused.error.type, refused.outputs) == ("TypeError", [])


@pytest.mark.parametrize(
    ("code", "whole"),
    [
        ("Image.new('P', (6000, 30))", (6000, 30)),
        ("import os\nImage.frombytes('RGB', (1200, 1200), os.urandom(4_320_000))", (1200, 1200)),
    ],
)
def test_a_model_gets_a_picture_that_its_api_accepts(session, code, whole):
    result = session.run(code)
    (png,) = observation(result).images
    assert size(result.images[0]) == whole
    assert 900 < max(size(png)) <= 2000 and len(png) * 4 / 3 <= 5_000_000
    assert size(png)[0] / size(png)[1] == whole[0] / whole[1]


def test_a_model_is_told_of_the_pictures_that_it_does_not_get(session):
    result = session.run("for n in range(1, 13): Image.new('L', (n, 1)).show()")
    text, images = observation(result)
    assert [size(png)[0] for png in images] == list(range(1, 11))
    assert text.startswith("[12 images]\n") and "only 10" in text
    text, images = observation(result, images=False)
    assert images == [] and "not shown to you" in text
    broken = session.run("display({'image/png': b'\\x89PNG\\r\\n\\x1a\\n'}, raw=True)")
    assert observation(broken).images == [] and "not shown" in observation(broken).text


def test_a_missing_font_costs_a_line_or_two(session):
    code = "with plt.rc_context({'font.sans-serif': ['NoSuchHei']}):\n  plt.plot([1])\n  plt.show()"
    result = session.run(code)
    assert result.stderr.count("findfont") > 10 and str(result).count("findfont") <= 3


@pytest.mark.parametrize(("ending", "place"), [("plt.show()", ":2: UserWarning"), ("", "")])
def test_a_warning_names_no_file_of_ours(session, ending, place):
    stderr = session.run(f"plt.title({'销' if ending else '售'!r})\n{ending}").stderr
    assert "Glyph" in stderr and place in stderr
    assert "stepbox" not in stderr and "savefig" not in stderr
