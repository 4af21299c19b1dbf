"""Figures with no more digits than are known."""

from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

DIGITS = 3  # where there is no interval
SINGLE_ROUND_DIGITS = 2
_PLAIN_POWERS = range(-5, 16)  # beyond these, a figure gets an exponent
_ROOMY = Context(prec=700)  # for any float at any place


def _decimal(value: float) -> Decimal:
    """Without the float's last digits, which would push an end outwards by a whole step."""
    return Decimal(f"{value:.12g}")


def _at(value: float, place: int, may_be_zero: bool, rounding: str = ROUND_HALF_EVEN) -> Decimal:
    """Rounded to 10**place. What is known not to be zero keeps its first digit."""
    number = _decimal(value)
    place = place if may_be_zero else min(place, number.adjusted())
    rounded = number.quantize(Decimal(1).scaleb(place), rounding, _ROOMY)
    return rounded or abs(rounded)


def _text(value: Decimal, like: Decimal) -> str:
    """With the exponent that `like` needs."""
    power = like.adjusted()
    return f"{value:,f}" if not like or power in _PLAIN_POWERS else f"{value.scaleb(-power):f}e{power}"


def _place(error: Decimal) -> int:
    """Of an error's first digit, or of its second where the first is 1 or 2."""
    return error.adjusted() - (error.as_tuple().digits[0] < 3)


def exact(value: float) -> str:
    return f"{int(value):,}" if value == int(value) and abs(value) < 1e19 else f"{value:.12g}"


def significant(value: float, digits: int = DIGITS) -> str:
    """It gains no digit: 0.5 does not become 0.500."""
    rounded = Context(prec=digits).create_decimal(_decimal(value))
    return _text(rounded, rounded)


def with_interval(value: float, low: float, high: float) -> tuple[str, str]:
    """The ends are rounded outwards, so the interval never looks narrower than it is."""
    place, has_zero = _place(_decimal((high - low) / 2)), low <= 0 <= high
    rounded = _at(value, place, has_zero)
    ends = (_at(low, place, has_zero, ROUND_FLOOR), _at(high, place, has_zero, ROUND_CEILING))
    between = " to " if low < 0 else "\N{EN DASH}"
    return _text(rounded, rounded), f"[{between.join(_text(end, rounded) for end in ends)}]"


def with_error(value: float, error: float) -> tuple[str, str]:
    place = _place(_decimal(error))
    rounded = _at(value, place, True)
    return _text(rounded, rounded), f"± {_text(_at(error, place, True), rounded)}"
