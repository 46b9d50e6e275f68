"""Single numbers as people type them."""

import re

from tilecast.control import Flags
from tilecast.errors import ArgumentError
from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value
from tilecast.formats import Format
from tilecast.formats.catalog import FP64
from tilecast.ops.creation import from_codes
from tilecast.plans.conversion import resolve_conversion

_CODE = re.compile(r"0x[\da-f]+", re.IGNORECASE | re.ASCII)
_POWER_OF_TWO = re.compile(r"2(?:\^|\*\*)([+-]?\d+)", re.ASCII)


def parse_item(item: str, fmt: Format) -> int:
    """A code such as 0x3c00, or a number (0.3, 2^-130, 0x1.8p3, inf) rounded to nearest even.

    A number is refused if the type would turn it into a very different one.
    """
    item = item.strip()
    if _CODE.fullmatch(item):
        return int(from_codes(int(item, 16), fmt).codes)
    sign, digits = (item[0], item[1:]) if item.startswith(("+", "-")) else ("", item)
    power = _POWER_OF_TWO.fullmatch(digits)
    value = parse_value(f"{sign}0x1p{power[1]}" if power else item)
    code, flags = convert_value(value, resolve_conversion(FP64, fmt))
    if fmt.is_integer and (flags or value.is_nan):
        problem = f"is not a whole number from {fmt.min} to {fmt.max}, as {fmt} needs"
    elif flags & (Flags.OF | Flags.NV) or (value.is_nan and fmt.canonical_nan is None):
        problem = f"is beyond {fmt}, whose values run from {fmt.min:g} to {fmt.max:g}"
    elif flags & Flags.UF and not fmt.is_nan(code) and fmt.value(code) == 0:
        problem = f"is too small for {fmt}, and would become 0"
    else:
        return code
    raise ArgumentError(f"{item!r:.60} {problem}")
