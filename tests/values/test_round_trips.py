"""Each supported type arrives as itself, by every route."""

import builtins
import collections
import contextlib
import datetime as dt
import enum
import json
import math
import os
import time
from decimal import Decimal
from fractions import Fraction

import dateutil.tz
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import stepbox
from skips import not_applicable, since_python
from values import strategies
from values.sameness import assert_same
from values.samples import PARIS, SAMPLES

FAMILIES = {
    "standard": strategies.STANDARD,
    "numpy": strategies.NUMPY,
    "pandas": strategies.frames(),
    "images": strategies.images(),
}
FAMILIES["all"] = st.one_of(*FAMILIES.values())
EXAMPLES = int(os.environ.get("STEPBOX_EXAMPLES", 30))


@pytest.mark.parametrize("family", FAMILIES)
@settings(
    max_examples=EXAMPLES,
    phases=[Phase.generate],  # Shrinking takes minutes at this price for an example.
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_any_nested_value_survives_every_route(courier, family, data):
    value = data.draw(strategies.nested(FAMILIES[family]))
    for copy in courier.copies(value):
        assert_same(copy, value)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_awkward_cases_survive_every_route(courier, name):
    for copy in courier.copies(SAMPLES[name]):
        assert_same(copy, SAMPLES[name])


@pytest.mark.parametrize("name", SAMPLES)
def test_the_code_gets_the_type_itself_and_a_result_can_be_shown(courier, name):
    sample = SAMPLES[name]
    items = sample if type(sample) is list else [sample]
    courier.session.set_variables({"items": items})
    result = courier.session.run("[type(item).__name__ for item in items], items")
    assert result.value[0] == [type(item).__name__ for item in items]
    assert str(result).encode()
    assert json.dumps(result.to_dict(), allow_nan=False)


MADE_BY_THE_CODE = [
    "table.groupby(['k', 'n'])[['x']].agg(['sum', 'mean'])",
    "table.pivot_table(index='k', columns='n', values='x', margins=True)",
    "table.set_index('t').resample('D').x.sum()",
    "table.set_index('t').x.rolling(2).mean()",
    "table.describe(include='all')",
    "table.dtypes",
    "table.iloc[0]",
    "table.T",
    "table.convert_dtypes()",
    "table.convert_dtypes(dtype_backend='pyarrow')",
    "table.k.value_counts(normalize=True)",
    "table.k.unique()",
    "table.k.str.split('a')",
    "table.t.dt.to_period('M')",
    "table.t.dt.isocalendar()",
    "table.groupby(pd.qcut(table.x, 2), observed=False).size()",
    "table.set_index(['k', 'n']).unstack()",
    "pd.get_dummies(table.k)",
    "pd.crosstab(table.k, table.n)",
    "table.to_records()",
    "table.to_dict('records')",
    "table.astype({'k': 'category'}).dtypes",
    "np.linalg.eigh(np.eye(2))._asdict()",
    "np.histogram(table.x)",
]
TABLE = """
import numpy as np, pandas as pd
table = pd.DataFrame({
    "k": ["a", "b", "a"], "n": [1, 1, 2], "x": [0.5, 1.5, 4.0],
    "t": pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-04"]),
})
"""


@pytest.mark.parametrize("expression", MADE_BY_THE_CODE)
def test_what_an_analysis_makes_arrives_as_it_would_be_here(courier, expression):
    here = {}
    exec(TABLE, here)
    result = courier.session.run(f"{TABLE}final_answer({expression})")
    result.raise_for_error()
    assert_same(result.value, eval(expression, here))


def test_copies_can_be_changed_without_touching_the_original(courier):
    array, frame = np.zeros(3), pd.DataFrame({"a": [0.0], "b": [0.0]})
    frame["c"] = frame["a"]
    for copy in courier.copies([array, frame]):
        copy[0][0] = copy[1].loc[0, "a"] = 1
        assert copy[1].iloc[0].tolist() == [1, 0, 0]
    assert not array.any()
    assert not frame.any(axis=None)


def test_shared_parts_stay_shared(courier):
    parts = [[1], {"a": 1}, np.zeros(2), pd.Series([1]), bytearray(2), ([],), "x" * 2000]
    for first, second in courier.copies([list(parts), list(parts)]):
        assert [one is other for one, other in zip(first, second, strict=True)] == [True] * 7


class Text(str):
    def __str__(self):
        return "something else"


@pytest.mark.parametrize(
    ("sent", "arrives"),
    [
        (Text("a"), "a"),
        (memoryview(b"ab"), bytearray(b"ab")),
        ({"a": 1}.keys(), ["a"]),
        (collections.defaultdict(lambda: 1, a=2), collections.defaultdict(None, a=2)),
        (
            dt.datetime(2024, 6, 1, tzinfo=dateutil.tz.gettz("Europe/Paris")),
            dt.datetime(2024, 6, 1, tzinfo=PARIS),
        ),
    ],
)
def test_some_types_arrive_as_their_nearest_relative(courier, sent, arrives):
    for copy in courier.copies(sent):
        assert_same(copy, arrives)


NEAREST_ANSWERS = {
    "{'a': 1}.keys()": ["a"],
    "[{'a': 1}.values(), collections.OrderedDict(a=1).items()]": [[1], [("a", 1)]],
    "collections.UserDict(a=1).keys()": ["a"],
    "sympy.solve(sympy.Symbol('x') ** 2 - 4)": [-2, 2],
    "{sympy.S.One: sympy.factorial(25)}": {1: math.factorial(25)},
    "sympy.Rational(1, 3)": Fraction(1, 3),
    "sympy.sqrt(2).evalf()": math.sqrt(2),
    "sympy.pi.evalf(25)": Decimal("3.141592653589793238462643"),
    "sympy.Float('1e400', 3)": Decimal("1.00e400"),
    "[-sympy.oo, sympy.nan, sympy.Float(0)]": [-math.inf, math.nan, 0.0],
    "[mpmath.mpf(0.5), mpmath.mpc(1, 2)]": [0.5, 1 + 2j],
}


@pytest.fixture(scope="module")
def algebra():
    pytest.importorskip("sympy")
    with stepbox.Session(limits=stepbox.Limits(timeout=200), rollback=False) as session:
        session.run("import collections, mpmath, sympy").raise_for_error()
        yield session


@pytest.mark.parametrize("expression", NEAREST_ANSWERS)
def test_views_and_foreign_numbers_arrive_as_plain_values_and_print_as_before(algebra, expression):
    answer = algebra.run(f"final_answer({expression})")
    answer.raise_for_error()
    assert_same(answer.value, NEAREST_ANSWERS[expression])
    last = algebra.run(f"print(repr({expression}))\n{expression}")
    assert str(last) == last.stdout + last.stdout.removesuffix("\n")


def test_an_expression_is_not_rounded_to_a_number(algebra):
    assert "float(...)" in algebra.run("final_answer(sympy.sqrt(2))").error.message


ZONES = {
    "a name": "Europe/Paris",
    "zoneinfo": PARIS,
    "dateutil": "dateutil/Europe/Paris",
    "UTC": "UTC",
    "dateutil's UTC": dateutil.tz.UTC,
    "an offset": "+05:30",
    "dateutil's offset": dateutil.tz.tzoffset(None, 3600),
}
with contextlib.suppress(ImportError):  # pandas 3 does not need it.
    import pytz

    ZONES |= {"pytz's UTC": pytz.UTC, "pytz's offset": pytz.FixedOffset(-90)}


@pytest.mark.parametrize("zone", ZONES.values(), ids=ZONES)
def test_a_zoned_column_still_joins_the_one_that_it_was_copied_from(courier, zone):
    try:
        pd.Timestamp("2024-03-30", tz=zone)
    except AttributeError:
        not_applicable("pandas 2 cannot use the zones of dateutil 3 at all")
    frame = pd.DataFrame({"at": pd.date_range("2024-03-30", periods=3, tz=zone), "n": [1, 2, 3]})
    dtype = frame["at"].dtype
    for copy, moment, dtype_copy in courier.copies([frame, frame["at"][0], dtype]):
        assert pd.concat([frame, copy])["at"].dtype == pd.Series([moment]).dtype == dtype
        assert dtype_copy == dtype
        assert pd.merge_asof(frame, copy, on="at")["n_y"].tolist() == [1, 2, 3]


@since_python(3, 15, why="there is no frozendict")
def test_a_frozendict_arrives_as_itself(courier):
    value = {builtins.frozendict(a=1): builtins.frozendict(b=[2])}
    for copy in courier.copies(value):
        assert repr(copy) == repr(value)


def test_a_named_tuple_of_the_codes_keeps_its_name_and_fields(session):
    code = "from collections import namedtuple\nRow = namedtuple('Row', 'a b')\n[Row(1, 2)] * 2"
    assert repr(session.run(code).value) == "[Row(a=1, b=2), Row(a=1, b=2)]"
    moment = session.run("import time\ntime.gmtime(0)").value
    assert (moment, moment.tm_year) == (tuple(time.gmtime(0)), 1970)


def test_members_of_the_standard_librarys_enums_cross_as_their_values():
    status = stepbox.run("import http\nhttp.HTTPStatus.OK").value
    assert status == 200
    assert not isinstance(status, enum.Enum)


def test_a_value_from_the_host_may_be_any_picklable_object(session):
    session.set_variables({"chain": collections.ChainMap({"a": 1}), "function": json.dumps})
    assert session.run("function(chain['a'])").value == "1"


def test_a_large_array_crosses_both_ways(courier):
    array = np.arange(3_000_000).reshape(1000, -1)
    courier.session.set_variables({"array": array})
    assert_same(courier.session.run("final_answer(array.T)").value, array.T)
