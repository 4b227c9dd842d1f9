"""CPython's tests of the language end in a session as they do outside."""

import pytest

pytest.importorskip("test.test_grammar", reason="this interpreter lacks CPython's own tests")

from compatibility import compare, modules


@pytest.mark.slow
@pytest.mark.parametrize("module", modules.QUICK)
def test_cpythons_tests_end_in_a_session_as_they_do_outside(module):
    comparison = compare.compare(module)
    assert not [comparison.describe(name) for name in comparison.different()]
    assert len(comparison.same("passed")) > len(comparison.outside) / 2


def test_a_difference_is_noticed():
    comparison = compare.compare("unary", int_bits=8)
    assert comparison.different()
