import pytest

from docs.test_api_index import APART, check_module


@pytest.mark.parametrize("name", APART)
def test_the_index_agrees_with_the_module(name):
    check_module(name)
