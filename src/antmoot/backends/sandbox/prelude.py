"""Source that runs inside the sandbox, before a program that uses fractions: Monty has no such module.

It shares its globals with the program, so helper names start with an underscore.
"""

import math as _math
from decimal import Decimal as _Decimal
from typing import Any

_RANK_DIGITS = 400


def _ratio(value: Any) -> Any:
    if isinstance(value, Fraction):
        return value.numerator, value.denominator
    if isinstance(value, int):
        return int(value), 1
    if not isinstance(value, str):
        return value.as_integer_ratio()
    dividend, slash, divisor = value.partition("/")
    return (int(dividend), int(divisor)) if slash else _Decimal(value.strip()).as_integer_ratio()


def _inexact(value: Any) -> Any:
    return float(value) if isinstance(value, Fraction) else value


def _power(a: int, b: int, c: int, d: int) -> Any:
    if d != 1:
        return (a / b) ** (c / d)
    return Fraction(a**c, b**c) if c >= 0 else Fraction(b**-c, a**-c)


class Fraction:
    def __init__(self, numerator: Any = 0, denominator: Any = 1) -> None:
        a, b = _ratio(numerator)
        c, d = _ratio(denominator)
        dividend, divisor = a * d, b * c
        if divisor == 0:
            raise ZeroDivisionError(f"Fraction({dividend}, 0)")
        common_factor = _math.gcd(dividend, divisor) * (1 if divisor > 0 else -1)
        self.numerator: int = dividend // common_factor
        self.denominator: int = divisor // common_factor

    def __neg__(self) -> Any:
        return Fraction(-self.numerator, self.denominator)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return -self if self.numerator < 0 else self

    def __eq__(self, other: Any) -> Any:
        finite = isinstance(other, (float, _Decimal)) and _math.isfinite(other)
        return (finite or isinstance(other, (int, Fraction))) and _ratio(self) == _ratio(other)

    def __hash__(self) -> int:
        return hash(self.numerator if self.denominator == 1 else float(self))

    def __float__(self) -> float:
        return self.numerator / self.denominator

    def __floor__(self) -> int:
        return self.numerator // self.denominator

    def __ceil__(self) -> int:
        return -(-self.numerator // self.denominator)

    def __int__(self) -> int:
        return self.__ceil__() if self.numerator < 0 else self.__floor__()

    __trunc__ = __int__

    def __round__(self, digits: Any = None) -> Any:
        if digits is not None:
            scale = _power(10, 1, digits, 1)
            return round(self * scale) / scale
        quotient, remainder = divmod(self.numerator, self.denominator)
        return quotient + int(2 * remainder + quotient % 2 > self.denominator)

    def __str__(self) -> str:
        return f"{self.numerator}" if self.denominator == 1 else f"{self.numerator}/{self.denominator}"

    def __repr__(self) -> str:
        return f"Fraction({self.numerator}, {self.denominator})"

    def as_integer_ratio(self) -> Any:
        return _ratio(self)

    def is_integer(self) -> bool:
        return self.denominator == 1

    def limit_denominator(self, max_denominator: int = 1_000_000) -> Any:
        """Return the last convergent within the limit, or the semiconvergent after it if that is closer."""
        if self.denominator <= max_denominator:
            return self
        previous, last = (0, 1), (1, 0)
        dividend, divisor = _ratio(self)
        while previous[1] + dividend // divisor * last[1] <= max_denominator:
            term = dividend // divisor
            previous, last = last, (previous[0] + term * last[0], previous[1] + term * last[1])
            dividend, divisor = divisor, dividend % divisor
        term = (max_denominator - previous[1]) // last[1]
        convergent: Any = Fraction(last[0], last[1])
        mediant: Any = Fraction(previous[0] + term * last[0], previous[1] + term * last[1])
        return mediant if (abs(mediant - self) - abs(convergent - self)).numerator < 0 else convergent


class _fractions:
    Fraction = Fraction


def _define(operator: str, exact: Any, inexact: Any) -> None:
    """Define a binary operator. `exact` takes the terms of a/b and c/d; `inexact` handles floats."""

    def apply(left: Any, right: Any) -> Any:
        if isinstance(left, (int, Fraction)) and isinstance(right, (int, Fraction)):
            return exact(*_ratio(left), *_ratio(right))
        return inexact(_inexact(left), _inexact(right))

    setattr(Fraction, f"__{operator}__", apply)
    setattr(Fraction, f"__i{operator}__", apply)
    setattr(Fraction, f"__r{operator}__", lambda right, left: apply(left, right))


_define("add", lambda a, b, c, d: Fraction(a * d + c * b, b * d), lambda x, y: x + y)
_define("sub", lambda a, b, c, d: Fraction(a * d - c * b, b * d), lambda x, y: x - y)
_define("mul", lambda a, b, c, d: Fraction(a * c, b * d), lambda x, y: x * y)
_define("truediv", lambda a, b, c, d: Fraction(a * d, b * c), lambda x, y: x / y)
_define("floordiv", lambda a, b, c, d: a * d // (b * c), lambda x, y: x // y)
_define("mod", lambda a, b, c, d: Fraction(a * d % (b * c), b * d), lambda x, y: x % y)
_define("pow", _power, lambda x, y: x**y)


def _rank(value: Any) -> Any:
    """Return a sort key that Monty can order: for a fraction, a Decimal of at least 400 digits."""
    if isinstance(value, Fraction):
        if value.denominator == 1:
            return value.numerator
        decimal_places = _RANK_DIGITS + len(f"{value.denominator}")
        return _Decimal(f"{value.numerator * 10**decimal_places // value.denominator}e-{decimal_places}")
    if isinstance(value, list):
        return [_rank(item) for item in value]
    return tuple([_rank(item) for item in value]) if isinstance(value, tuple) else value


def _truth(value: Any) -> Any:
    return 0 if isinstance(value, Fraction) and value.numerator == 0 else value


def _truths(values: Any) -> Any:
    return [_truth(value) for value in values]


def _through(outer: Any, inner: Any) -> Any:
    return outer if inner is None else lambda value: outer(inner(value))
