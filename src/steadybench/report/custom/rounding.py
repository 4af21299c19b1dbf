"""Figures with no more digits than are known."""

from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

DIGITS = 3  # where there is no interval
SINGLE_ROUND_DIGITS = 2
_PLAIN_POWERS = range(-5, 16)  # beyond these, a figure gets an exponent
_ROOMY = Context(prec=700)  # for any float at any place


def _decimal(value: float) -> Decimal:
    """Without the float's last digits, which would push an end outwards by a whole step."""
    return Decimal(f"{value:.12g}")


def _at(value: Decimal, place: int, rounding: str = ROUND_HALF_EVEN) -> Decimal:
    """Rounded to 10**place, or to its first digit if that would leave nothing."""
    place = min(place, value.adjusted()) if value else place
    return value.quantize(Decimal(1).scaleb(place), rounding, _ROOMY)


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
    place = _place(_decimal((high - low) / 2))
    rounded = _at(_decimal(value), place)
    ends = (_at(_decimal(low), place, ROUND_FLOOR), _at(_decimal(high), place, ROUND_CEILING))
    between = " to " if low < 0 else "\N{EN DASH}"
    return _text(rounded, rounded), f"[{between.join(_text(end, rounded) for end in ends)}]"


def with_error(value: float, error: float) -> tuple[str, str]:
    place = _place(_decimal(error))
    rounded = _at(_decimal(value), place)
    return _text(rounded, rounded), f"± {_text(_at(_decimal(error), place), rounded)}"
