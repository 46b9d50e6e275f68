"""Float formats that users define."""

import re

from tilecast._support.arguments import choose, get_whole_number
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats.base import Format
from tilecast.formats.binary import BinaryFormat, Specials
from tilecast.formats.blocks import find_block_format
from tilecast.formats.catalog import FP64
from tilecast.formats.names import find_format

_NAME = re.compile(r"[A-Za-z][\w.-]{0,63}", re.ASCII)


def define_format(
    name: str,
    *,
    exponent_bits: int,
    fraction_bits: int,
    bias: int | None = None,
    specials: str = "ieee",
) -> Format:
    """A signed float with subnormals, for use wherever a format is taken.

    Its codes fill the low bits of the first of 4, 8, 16 and 32 bits that holds them, or else the
    high bits of 64. The name is a label: nothing is registered, so pass the format itself.

    Args:
        exponent_bits: 1 to 11.
        fraction_bits: 0 to 52.
        bias: By default 2**(exponent_bits - 1) - 1, and one more for "fnuz". Every value must
            also be an FP64 value.
        specials: "ieee" (the top exponent holds infinities and NaNs), "fn" (no infinity; all ones
            is NaN), "fnuz" (no infinity; the code of -0 is NaN) or "none".
    """
    _check_name(name)
    kind = choose(specials, {kind.value: kind for kind in Specials}, "specials")
    exponent_bits = get_whole_number(exponent_bits, "exponent_bits", 1, FP64.exponent_bits)
    fraction_bits = get_whole_number(fraction_bits, "fraction_bits", 0, FP64.fraction_bits)
    if kind is Specials.IEEE and (exponent_bits < 2 or fraction_bits < 1):
        raise ArgumentError(
            'specials="ieee" needs 2 exponent bits and 1 fraction bit or more; '
            'for fewer use "fn", "fnuz" or "none"'
        )
    if kind is Specials.FN and exponent_bits + fraction_bits < 2:
        raise ArgumentError('with specials="fn" one bit would leave only zero and NaN; use more')

    bits = next(size for size in (4, 8, 16, 32, 64) if size > exponent_bits + fraction_bits)

    low_zero_bits = 63 - exponent_bits - fraction_bits if bits == 64 else 0

    def with_bias(value: int) -> BinaryFormat:
        fields = (exponent_bits, fraction_bits, value, kind, low_zero_bits)
        return BinaryFormat(name, None, bits, *fields, has_subnormal=fraction_bits > 0)

    lowest = with_bias(0).max_exponent - FP64.max_exponent
    highest = FP64.bias + FP64.fraction_bits - fraction_bits
    if lowest > highest:
        raise ArgumentError(
            f"no bias keeps these values within FP64; use fewer than {exponent_bits} exponent "
            f'bits or {fraction_bits} fraction bits, or specials="ieee"'
        )
    if bias is None:
        bias = (1 << (exponent_bits - 1)) - (kind is not Specials.FNUZ)
    fmt = with_bias(get_whole_number(bias, "bias, to keep values within FP64,", lowest, highest))
    taken = find_format(name) or find_block_format(name)
    if isinstance(taken, BinaryFormat) and _encoding(taken) == _encoding(fmt):
        return taken
    if taken:
        raise ArgumentError(f"{name!r} already names {taken}, which differs; choose another name")
    return fmt


def _encoding(fmt: BinaryFormat) -> tuple[object, ...]:
    return fmt.bits, fmt.exponent_bits, fmt.fraction_bits, fmt.bias, fmt.specials


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise ArgumentTypeError(f'a format needs a name such as "E3M4" first, not {name!r}')
    if not _NAME.fullmatch(name):
        raise ArgumentError(
            f"the name {name!r} must be a letter and then up to 63 letters, digits, _, - or ."
        )
