"""The plain value that stands in for one of the code's that has no format of its own."""

from __future__ import annotations

import numbers
import sys
from collections.abc import ItemsView, KeysView, ValuesView
from typing import Any

from stepbox._values.formats import Reduced

_FLOAT_DIGITS = 17


def reduce(value: Any, room: int) -> Reduced:
    """NotImplemented if nothing is near enough."""
    if isinstance(value, KeysView | ValuesView | ItemsView):
        return None if 8 * len(value) > room else (None, list(value))
    if isinstance(value, numbers.Number):
        try:
            return None, _standard_number(value)
        except (TypeError, ValueError, ArithmeticError):
            pass
    return NotImplemented  # type: ignore[no-any-return]


def _standard_number(number: Any) -> object:
    """sympy, mpmath and gmpy2 all say what their numbers are through the `numbers` module."""
    from decimal import Decimal
    from fractions import Fraction

    if isinstance(number, numbers.Integral):
        return int(number)
    if isinstance(number, numbers.Rational):
        return Fraction(int(number.numerator), int(number.denominator))
    if isinstance(number, numbers.Complex) and not isinstance(number, numbers.Real):
        return complex(number)
    nearest = float(number)
    try:
        printed = Decimal(str(number))
    except ArithmeticError:  # As for sympy's "oo".
        return nearest
    if not printed.is_finite() or not printed:
        return nearest
    is_in_range = sys.float_info.min <= abs(nearest) <= sys.float_info.max
    return nearest if is_in_range and len(printed.as_tuple().digits) <= _FLOAT_DIGITS else printed
