"""Single numbers as people type them."""

import re

from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value
from tilecast.formats import Format
from tilecast.formats.catalog import FP64
from tilecast.ops.creation import from_codes
from tilecast.plans.conversion import resolve_conversion

_CODE = re.compile(r"0x[\da-f]+", re.IGNORECASE | re.ASCII)
_POWER_OF_TWO = re.compile(r"2(?:\^|\*\*)([+-]?\d+)", re.ASCII)


def parse_item(item: str, fmt: Format) -> int:
    """A code such as 0x3c00, or a number (0.3, 2^-130, 0x1.8p3, inf) rounded to nearest even."""
    item = item.strip()
    if _CODE.fullmatch(item):
        return int(from_codes(int(item, 16), fmt).codes)
    sign, digits = (item[0], item[1:]) if item.startswith(("+", "-")) else ("", item)
    power = _POWER_OF_TWO.fullmatch(digits)
    value = parse_value(f"{sign}0x1p{power[1]}" if power else item)
    return convert_value(value, resolve_conversion(FP64, fmt)).code
