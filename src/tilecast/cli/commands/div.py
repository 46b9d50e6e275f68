"""`tilecast div`"""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from tilecast.array import Array
from tilecast.ascend.division import div, get_algo
from tilecast.ascend.tile_library import tdiv
from tilecast.cli.declaring import Argument, Bundle, define, option, refuse_given, switch
from tilecast.cli.options.files import (
    READING,
    WRITING,
    file_options,
    overlay,
    print_summary,
    stream_files,
)
from tilecast.cli.options.numeric import DEVICE, JSON, ROUNDING
from tilecast.cli.output import print_json, print_table
from tilecast.errors import ArgumentError
from tilecast.formats import Format, get_format
from tilecast.formats.catalog import U8
from tilecast.io.literals import parse_item
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import open_source
from tilecast.io.source import ArrayReader, array_source
from tilecast.ops.arithmetic import DIVIDE, divide
from tilecast.ops.creation import from_codes
from tilecast.plans.ascend.device import Device, get_device

EXAMPLES = """
tilecast div 2^-130 2 --algo PRECISION_1ULP_FTZ_FALSE
tilecast div 0x3cab 0x74fe --from fp16
tilecast div input_x.bin input_y.bin golden.bin --from fp32 --algo PRECISION_1ULP_FTZ_TRUE
tilecast div x.npy y.npy z.npy --rounding rtz --flush-subnormals
"""

_MASK = option("--mask", "FILE", "A U8 for each element, in ND: 1 divides, 0 gives +0.")
_OF_Y = file_options(
    "divisor", ReadOptions, "y", of="Y", only=("shape", "valid", "layout", "tensor", "column")
)
_IEEE = Bundle(
    "ieee", [ROUNDING, switch("--flush-subnormals", "Subnormal operands and results become zero.")]
)
_HIGH_PRECISION = switch("--high-precision", "Use TDIV's HIGH_PRECISION.")
_DIV_MODES = Bundle(
    "modes",
    [
        switch("--no-ftz", "Divide as a kernel compiled with --cce-ftz=false does."),
        switch("--precision-mode", "Set precisionMode."),
        switch("--saturate", "Use FP16's saturation mode."),
        switch("--revised-wrapper", "Follow the corrected subnormal wrapper."),
    ],
)


class _Division(NamedTuple):
    compute: Callable[..., Array]  # takes x, y and any mask
    description: str
    details: dict[str, object]  # for --json

    def how(self, fmt: Format) -> str:
        return "toward zero" if fmt.is_integer else f"by {self.description}"


@define(
    Argument("x", "X", "A file, a number or a code."),
    Argument("y", "Y", "The divisor: a number or a code, or a file if X is one."),
    Argument("output", "[OUTPUT]", "The file to write, if X is a file.", required=False),
    options={
        "Options": [
            option(
                "--from --format",
                "TYPE",
                "The type; fp32 for numbers by default. With --algo, fp32 or fp16.",
                name="format",
            ),
            JSON,
        ],
        "IEEE 754 division": [_IEEE],
        "The tile library's TDIV": [DEVICE, _HIGH_PRECISION],
        "The Ascend 950's Div": [
            option("--algo", "NAME", "Divide as the device does, by this DivAlgo."),
            _DIV_MODES,
            _MASK,
        ],
        "The input files": [READING, _OF_Y],
        "The output file": [WRITING],
    },
    examples=EXAMPLES,
    takes_negative_numbers=True,
)
def command(
    x: str,
    y: str,
    output: str | None,
    format: str | None,
    json: bool,
    ieee: dict[str, Any],
    device: str | None,
    high_precision: bool,
    algo: str | None,
    modes: dict[str, bool],
    mask: str | None,
    reading: ReadOptions,
    divisor: ReadOptions,
    writing: WriteOptions,
) -> None:
    """Divide numbers or files, as IEEE 754 says or as an Ascend device does.

    A number is first rounded to the type, to nearest even. Integers are divided toward zero. A
    device's division is only known to be within 1 ulp, and is modelled as correctly rounded.
    """
    if algo is None:
        refuse_given(
            [_DIV_MODES, _MASK],
            "and the other options of Div need --algo, such as --algo INTRINSIC",
        )
    if algo is not None or device is not None:
        refuse_given([_IEEE], "is for IEEE division, not for --algo or --device")
    if algo is not None or device is None:
        refuse_given([_HIGH_PRECISION], "is for TDIV: it needs --device, and no --algo")

    def division_of(fmt: Format) -> _Division:
        if algo is not None:
            return _ascend_div(algo, device, **modes)
        if device is not None:
            return _tile_division(device, high_precision)
        return _ieee_division(fmt, **ieee)

    if output is None:
        refuse_given([_MASK, READING, _OF_Y, WRITING], "is for files; name an OUTPUT")
        fmt = get_format(format or "fp32")
        _divide_numbers(x, y, fmt, division_of(fmt), json)
        return
    with ExitStack() as files:
        dividend = files.enter_context(open_source(x, format, reading))
        fmt, division = dividend.format, division_of(dividend.format)
        number, of_y = _number_source(y, fmt), overlay(reading, divisor)
        sources = [
            dividend,
            number or files.enter_context(open_source(y, format, of_y, fallback=fmt)),
        ]
        if mask is not None:
            region = ReadOptions(shape=reading.shape, valid=reading.valid)
            sources.append(files.enter_context(open_source(mask, U8, region)))
        result = stream_files(division.compute, sources, output, writing)
    print_summary(output, result, division.how(fmt), division.details, json)


def _ieee_division(fmt: Format, rounding: str | None, flush_subnormals: bool) -> _Division:
    mode = DIVIDE.prepare(fmt, None, rounding, flush_subnormals).plan.rounding
    return _Division(
        partial(divide, rounding=mode, flush_subnormals=flush_subnormals),
        f"IEEE 754, {mode}, flushing" if flush_subnormals else f"IEEE 754, {mode}",
        {"algo": "IEEE", "rounding": mode.name, "flush_subnormals": flush_subnormals},
    )


def _tile_division(device: str, high_precision: bool) -> _Division:
    name = str(get_device(device))
    return _Division(
        partial(tdiv, high_precision=high_precision, device=name),
        f"TDIV on the {name}, high precision" if high_precision else f"TDIV on the {name}",
        {"algo": "TDIV", "device": name, "high_precision": high_precision},
    )


def _ascend_div(
    algo: str,
    device: str | None,
    no_ftz: bool,
    precision_mode: bool,
    saturate: bool,
    revised_wrapper: bool,
) -> _Division:
    if device is not None and get_device(device) is Device.A2_A3:
        raise ArgumentError("only the 950's Div has algos")
    chosen = get_algo(algo)
    switches = {
        "ftz": not no_ftz,
        "precision_mode": precision_mode,
        "saturate": saturate,
        "revised_wrapper": revised_wrapper,
    }
    labels = {
        "ftz off": no_ftz,
        "precision mode": precision_mode,
        "saturating": saturate,
        "revised wrapper": revised_wrapper,
    }
    return _Division(
        lambda a, b, mask=None: div(a, b, chosen, mask=mask, **switches),
        ", ".join([chosen.name, *(label for label, is_on in labels.items() if is_on)]),
        {"algo": chosen.name, **switches},
    )


def _number_source(item: str, fmt: Format) -> ArrayReader | None:
    """The divisor as a source of one element, or None if it names a file that exists."""
    if os.path.lexists(item):
        return None
    try:
        return array_source(from_codes(parse_item(item, fmt), fmt))
    except ArgumentError as error:
        raise ArgumentError(f"there is no file {item!r}, and {error}") from None


def _divide_numbers(x: str, y: str, fmt: Format, division: _Division, json: bool) -> None:
    try:
        a, b = (from_codes(parse_item(item, fmt), fmt) for item in (x, y))
    except ArgumentError as error:
        if os.path.lexists(x):
            raise ArgumentError(f"{error}; to divide files, name an OUTPUT too") from None
        raise
    quotient = division.compute(a, b)
    rows = {
        name: {
            "code": fmt.hex(int(array.codes)),
            "value": repr(array.item()),
            "class": array.classify().value,
        }
        for name, array in (("x", a), ("y", b), ("quotient", quotient))
    }
    if json:
        print_json({"format": fmt.name, **division.details, **rows, "flags": str(quotient.flags)})
        return
    print(f"{fmt} {division.how(fmt)}; flags {quotient.flags!s}")
    print_table([(name, *row.values()) for name, row in rows.items()], indent="  ")
