"""Decimal and Fraction. Making either from large integers is quadratic, so size is bounded."""

from decimal import Decimal
from fractions import Fraction
from typing import Any

from stepbox._values.formats import Format, Reduced, all_are, named, require

_DECIMAL_FRACTION = 4
_RATIONAL = 30
_SMALL_DIGITS = 600  # Under the lowest limit that can be set on converting an int to text.
_SMALL_BITS = 2048


def reduce(value: Any, room: int) -> Reduced:
    if isinstance(value, Fraction):
        terms = [value.numerator, value.denominator]
        return (_RATIONAL, terms) if _are_small(terms) else named("fractions.Fraction", *terms)
    if not isinstance(value, Decimal):
        return NotImplemented  # type: ignore[no-any-return]
    text = Decimal.__str__(value)
    if len(text) > _SMALL_DIGITS or not value.is_finite() or (value.is_signed() and not value):
        return named("decimal.Decimal", text)
    sign, digits, exponent = value.as_tuple()
    return _DECIMAL_FRACTION, [exponent, int(Decimal((sign, digits, 0)))]


def _are_small(pair: list[int]) -> bool:
    return len(pair) == 2 and all_are(int, pair) and max(map(int.bit_length, pair)) <= _SMALL_BITS


def _decimal(pair: list[int]) -> Decimal:
    require(_are_small(pair), "it is not two integers of a modest size")
    return Decimal(f"{pair[1]}e{pair[0]}")


def _fraction(pair: list[int]) -> Fraction:
    require(_are_small(pair), "it is not two integers of a modest size")
    return Fraction(*pair)


def _weigh_fraction(numerator: int, denominator: int) -> int:
    return int.bit_length(numerator) * int.bit_length(denominator) // 4096


FORMATS = {
    _DECIMAL_FRACTION: Format(_decimal, list),
    _RATIONAL: Format(_fraction, list),
    "decimal.Decimal": Format(Decimal, str),
    "fractions.Fraction": Format(Fraction, int, int, weight=_weigh_fraction),
}
