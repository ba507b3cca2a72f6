"""HCL's numbers, which are binary and have 512 bits. So 0.1 * 3 is 0.3, and 10 / 3 has 155 digits."""

from bisect import bisect_left
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from muster.nomad.hcl.syntax import MistakeError

Number: TypeAlias = int | Fraction
"""A whole one is always an `int`."""

_BITS = 512
_MOST_DIGITS = 160
_LARGEST = 10**100
_SMALLEST = Fraction(1, 10**400)
EXACT_BELOW = 2**53


class Narrow(int):
    """What a function or a loop counted. Nomad may keep it, and what is computed from such alone, in fewer bits."""


class SignedZero(Narrow):
    """A zero that Nomad may write as -0."""


def rounded(exact: Number) -> Number:
    if not -_LARGEST < exact < _LARGEST:
        raise MistakeError("a number is too large")
    if isinstance(exact, int):
        return exact
    if 0 < abs(exact) < _SMALLEST:
        raise MistakeError("a number is too small")
    number = _nearest(exact)
    return int(number) if number.denominator == 1 else number


def _nearest(exact: Fraction) -> Fraction:
    top, bottom = abs(exact.numerator), exact.denominator
    shift = _BITS - top.bit_length() + bottom.bit_length()
    shift -= (top << shift) // bottom >> _BITS
    return Fraction(round(Fraction(exact.numerator << shift, bottom)), 1 << shift)


def remainder(left: Number, right: Number) -> Number:
    """It has the sign of `left`, and each step towards it is rounded."""
    return left - rounded(right * int(rounded(Fraction(left, right)))) if right else left


@lru_cache(maxsize=1024)
def spelt(number: Number) -> str:
    """With the fewest digits that read back as the same number, and no exponent."""
    if isinstance(number, int):
        return str(number)

    def with_digits(digits: int) -> Decimal:
        return Context(prec=digits).divide(number.numerator, number.denominator)

    fewest = bisect_left(range(_MOST_DIGITS), True, lo=1, key=lambda it: _nearest(Fraction(with_digits(it))) == number)
    return format(with_digits(fewest), "f")
