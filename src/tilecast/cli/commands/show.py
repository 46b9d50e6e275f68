"""`tilecast show`"""

import re
from typing import Any

from tilecast.cli.declaring import Argument, define
from tilecast.cli.options.numeric import JSON, ROUNDING, declare
from tilecast.cli.output import print_json, print_table
from tilecast.control import Rounding, get_rounding, parse_rounding
from tilecast.errors import ArgumentError
from tilecast.exact.conversion import convert_value
from tilecast.exact.text import parse_value, spell_value
from tilecast.exact.values import decode
from tilecast.formats import Format, ValueClass, get_format
from tilecast.formats.catalog import FP64
from tilecast.formats.names import find_format
from tilecast.ops import convert, options
from tilecast.plans.conversion import resolve_conversion

EXAMPLES = """
tilecast show hif8 0x6e 0.3
tilecast show e4m3 -465 --saturate
tilecast show bf16 0x1.01p0 --rounding rna --json
"""

_CODE = re.compile(r"0x[\da-f]+|0b[01]+", re.IGNORECASE | re.ASCII)


@define(
    Argument("format", "TYPE", "The element type."),
    Argument("items", "ITEM...", "A code (0x6e, 0b1101110) or a number (0.3, inf).", nargs=-1),
    options={
        "Options": [
            ROUNDING,
            declare(options.SATURATE, default=False),
            declare(convert.PROFILE, default="pto"),
            JSON,
        ]
    },
    examples=EXAMPLES,
    takes_negative_numbers=True,
)
def command(
    format: str,
    items: tuple[str, ...],
    rounding: str | None,
    saturate: bool,
    profile: str,
    json: bool,
) -> None:
    """Show the fields, exact value and neighbours of a code, or how a number rounds.

    A number is read exactly, and rounded once.
    """
    if not find_format(format) and find_format(items[-1]):
        raise ArgumentError(f"the type comes first, as in 'tilecast show {items[-1]} {format}'")
    fmt = get_format(format)
    default = resolve_conversion(FP64, fmt, None, saturate, profile).rounding
    chosen = get_rounding(parse_rounding(rounding) or default)

    def describe(item: str) -> dict[str, Any]:
        if _CODE.fullmatch(item):
            return {"input": item, **_describe_code(int(item, 0), fmt)}
        try:
            value = parse_value(item)
        except ArgumentError as error:
            raise ArgumentError(f"{error}. A code starts with 0x or 0b") from None
        results = {
            mode: convert_value(value, resolve_conversion(FP64, fmt, mode, saturate, profile))
            for mode in Rounding
        }
        modes = {
            mode.name: {**_code_and_value(code, fmt), "flags": str(flags)}
            for mode, (code, flags) in results.items()
        }
        details = _describe_code(results[chosen].code, fmt)
        return {"input": item, "rounding": chosen.name, **details, "modes": modes}

    records = [describe(item) for item in items]
    if json:
        print_json(records)
        return
    for position, record in enumerate(records):
        if position:
            print()
        _print_record(record)


def _code_and_value(code: int, fmt: Format) -> dict[str, str]:
    return {"code": fmt.hex(code), "value": spell_value(decode(code, fmt))}


def _describe_code(code: int, fmt: Format) -> dict[str, Any]:
    value_class = fmt.classify(code)
    record: dict[str, Any] = {"format": fmt.name, "code": fmt.hex(code), "value": None}
    if value_class is not ValueClass.INVALID or code >> fmt.bits:  # decode refuses a wide code
        record |= _code_and_value(code, fmt)
    record |= {"class": value_class.value, "fields": fmt.bit_fields(code)}
    record["decomposition"] = fmt.decompose(code)._asdict()
    for side, step in (("below", -1), ("above", 1)):
        record[side] = None
        if fmt.is_valid(code) and not fmt.is_nan(code):
            ordinal = fmt.ordinal(code) + step
            if fmt.ordinals[0] <= ordinal <= fmt.ordinals[1]:
                record[side] = _code_and_value(fmt.from_ordinal(ordinal), fmt)
    return record


def _print_record(record: dict[str, Any]) -> None:
    origin = f"{record['input']} under {record['rounding']} is " if "modes" in record else ""
    print(f"{origin}{record['format']} {record['code']}")
    parts = record["decomposition"]
    value = record["value"] or "none"
    if parts["significand"]:
        sign = "-" if parts["negative"] else ""
        value += f" = {sign}{parts['significand']} * 2^{parts['exponent']}"
    rows = [
        ("value", value),
        ("class", record["class"]),
        ("fields", ", ".join(f"{name} {bits}" for name, bits in record["fields"].items())),
    ]
    for side in ("below", "above"):
        if neighbour := record[side]:
            rows.append((side, f"{neighbour['code']} = {neighbour['value']}"))
    modes_by_result: dict[str, list[str]] = {}
    for mode, result in record.get("modes", {}).items():
        outcome = f"{result['code']} = {result['value']}, flags {result['flags']}"
        modes_by_result.setdefault(outcome, []).append(mode)
    rows += [("modes", f"{' '.join(modes)}: {result}") for result, modes in modes_by_result.items()]
    print_table(rows, indent="  ")
