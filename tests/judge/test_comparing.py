"""Comparison in the host, and checkers."""

from decimal import Decimal
from fractions import Fraction

import numpy
import pytest

from stepbox import Opaque, StepError
from stepbox._host.judging.comparing import text_difference, value_difference


@pytest.mark.parametrize(
    ("expected", "output", "accepting"),
    [
        ("1 2\n3\n", "1 2\n3\n", "exact lines tokens"),
        ("1 2\n3\n", "1 2 \r\n3\n\n\n", "lines tokens"),
        ("1\n", "1", "lines tokens"),
        ("", " \n", "lines tokens"),
        ("1 2\n", "1\n2\n", "tokens"),
        ("1\n", "\n 1\n", "tokens"),
        ("1\n\n2\n", "1\n2\n", "tokens"),
        ("1\n2\n", "1\n", ""),
        ("1\n", "1\n2\n", ""),
        ("1\n", "", ""),
        ("YES", "yes", ""),
        ("1.0", "1", ""),
        ("1 2", "1\xa02", ""),
    ],
)
def test_each_mode_accepts_what_it_says(expected, output, accepting):
    modes = ("exact", "lines", "tokens")
    found = [mode for mode in modes if text_difference(expected, output, mode, None) is None]
    assert found == accepting.split()


@pytest.mark.parametrize("mode", ["lines", "tokens"])
@pytest.mark.parametrize(
    ("expected", "output", "is_close"),
    [
        ("x 0.5", "x 0.5000001", True),
        ("3", "3.0", True),
        ("0", "-1e-9", True),
        ("2000000.0", "2000001", True),
        ("0.5", "0.501", False),
        ("1000000007", "1000000008", False),
        ("0.5", "nan", False),
        ("0.5", "1e999", False),
        ("1e999", "5.0", False),
        ("10.0", "1_0", False),
        ("0.5 1", "0.5", False),
        ("5", "5" * 5000, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_tolerance_is_for_numbers_that_are_not_both_whole(expected, output, is_close, mode):
    assert (text_difference(expected, output, mode, 1e-6) is None) == is_close


@pytest.mark.parametrize(
    ("expected", "value", "is_equal"),
    [
        ([1, [2, 3]], (1, (2, 3)), True),
        ({"a": [0.3]}, {"a": [0.1 + 0.2]}, True),
        ([[1, 2]], numpy.array([[1, 2]]), True),
        (0.5, Fraction(1, 2), True),
        (float("nan"), float("nan"), True),
        ({1, 2}, {2, 1}, True),
        (5, numpy.array([5]), False),
        ([], numpy.array(5), False),
        ([1, 2], [1], False),
        ({"a": 1}, {"a": 1, "b": 2}, False),
        (10**9, 10**9 + 1, False),
        (0.5, 10**400, False),
        (0.5, float("nan"), False),
        (0.5, Decimal("sNaN"), False),
        ("5", Opaque("str", "5"), False),
        (None, 0, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_values_are_compared_as_data(expected, value, is_equal):
    assert (value_difference(expected, value, 1e-6) is None) == is_equal


DIVIDES = "def check(given, expected, output):\n    return int(given[0]) % int(output) == 0"


@pytest.mark.parametrize(
    "compare", [lambda given, _, output: int(given[0]) % int(output) == 0, {"checker": DIVIDES}]
)
def test_a_checker_decides_where_many_answers_are_right(verdicts, compare):
    each = [{"stdin": "6"}, {"stdin": "7"}, {"call": "f", "args": [9]}, {"call": "f", "args": [8]}]
    found = verdicts("f = lambda n: 3\nprint(3)", *each, compare=compare)
    assert found == ["accepted", "wrong_answer"] * 2


@pytest.mark.parametrize(
    ("compare", "fault"),
    [
        (lambda *_: 1 / 0, ZeroDivisionError),
        (lambda *_: None, TypeError),
        ({"checker": "def check(*_): 1 / 0"}, StepError),
        ({"checker": "def check(*_): return 'no'"}, StepError),
        ({"checker": "def check(*_): exit()"}, StepError),
        ({"checker": "("}, StepError),
        ({"checker": "pass"}, StepError),
    ],
)
def test_a_checkers_fault_raises(verdicts, compare, fault):
    with pytest.raises(fault):
        verdicts("print(1)", {"stdout": "1"}, compare=compare)


def test_an_expected_integer_is_not_met_by_a_float_that_is_nearer_to_another(verdicts):
    printed = {
        "1000000500.0": False,
        "1000000007.0": True,
        "1000000007.0000001": True,
        "1e999": False,
    }
    for text, is_right in printed.items():
        solution = f"def f(): return {text}\nif __name__ == '__main__': print('{text}')"
        cases = [{"stdout": "1000000007"}, {"call": "f", "returns": 1000000007}]
        expected = "accepted" if is_right else "wrong_answer"
        assert verdicts(solution, *cases, tolerance=1e-6) == [expected] * 2
