"""`tilecast formats`"""

from dataclasses import asdict

from tilecast.cli.declaring import Argument, define
from tilecast.cli.options.numeric import JSON
from tilecast.cli.output import print_json, print_table
from tilecast.formats import FORMATS, Format, get_format
from tilecast.formats.names import other_names

EXAMPLES = """
tilecast formats
tilecast formats hif8 e4m3 --json
"""


@define(
    Argument("names", "[TYPE...]", "List only these types.", nargs=-1, required=False),
    options={"Options": [JSON]},
    examples=EXAMPLES,
)
def command(names: tuple[str, ...], json: bool) -> None:
    """List the 25 element types with their limits."""
    formats = [get_format(name) for name in names] or list(FORMATS)
    if json:
        print_json([_record(fmt) for fmt in formats])
        return
    header = (
        "Type",
        "Code",
        "Bits",
        "Exp",
        "Frac",
        "Largest",
        "Smallest > 0",
        "Inf",
        "NaN",
        "Also",
    )
    print_table([header, *map(_row, formats)])


def _record(fmt: Format) -> dict[str, object]:
    return {
        "name": fmt.name,
        "type_code": fmt.type_code,
        "bits": fmt.bits,
        "max": fmt.max,
        "min": fmt.min,
        "smallest_normal": fmt.smallest_normal,
        "smallest_positive": fmt.smallest_positive,
        "canonical_nan": None if fmt.canonical_nan is None else fmt.hex(fmt.canonical_nan),
        "other_names": other_names(fmt),
        "descriptor": asdict(fmt.descriptor),
    }


def _row(fmt: Format) -> tuple[object, ...]:
    def span(low: int, high: int) -> str:
        return "-" if fmt.is_integer else str(low) if low == high else f"{low}-{high}"

    descriptor = fmt.descriptor
    return (
        fmt.name,
        fmt.type_code,
        descriptor.lane_bits or fmt.bits,
        span(descriptor.exponent_bits_min, descriptor.exponent_bits_max),
        span(descriptor.fraction_bits_min, descriptor.fraction_bits_max),
        fmt.max if fmt.is_integer else f"{fmt.max:.6g}",
        f"{fmt.smallest_positive:.6g}",
        "yes" if descriptor.has_infinity else "-",
        "yes" if descriptor.has_quiet_nan else "-",
        other_names(fmt)[0],
    )
