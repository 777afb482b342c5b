"""Formatting of text for a terminal. `--help` imports this module, so it has no heavy dependencies."""

import math
import re

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Replace control characters by backslash escapes, so that the terminal does not interpret them."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def format_percent(fraction: float) -> str:
    """Format a fraction like the pages' `formatPercent`: a half rounds up, and only 1 is 100%."""
    return ">99%" if 0.995 <= fraction < 1 - 1e-9 else f"{math.floor(100 * fraction + 0.5)}%"
