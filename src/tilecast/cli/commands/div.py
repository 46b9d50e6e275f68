"""`tilecast div`"""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress

from tilecast.array import Array
from tilecast.ascend.division import div, get_algo
from tilecast.ascend.tile_library import tdiv
from tilecast.cli.declaring import Argument, define, option, switch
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
from tilecast.control import get_rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Format, get_format
from tilecast.formats.catalog import U8
from tilecast.io.literals import parse_item
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import open_source
from tilecast.io.source import ArrayReader, array_source
from tilecast.ops.arithmetic import divide
from tilecast.ops.creation import from_codes
from tilecast.plans.ascend.device import Device, get_device

EXAMPLES = """
tilecast div 2^-130 2 --algo PRECISION_1ULP_FTZ_FALSE
tilecast div 0x3cab 0x74fe --from fp16
tilecast div input_x.bin input_y.bin golden.bin --from fp32 --algo PRECISION_1ULP_FTZ_TRUE
tilecast div x.npy y.npy z.npy --rounding rtz --flush-subnormals
"""

_OPTION = re.compile(r"--.*|-[a-z]", re.IGNORECASE)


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
        "IEEE 754 division": [
            ROUNDING,
            switch("--flush-subnormals", "Subnormal operands and results become zero."),
        ],
        "The tile library's TDIV": [
            DEVICE,
            switch("--high-precision", "Use TDIV's HIGH_PRECISION."),
        ],
        "The Ascend 950's Div": [
            option("--algo", "NAME", "Divide as the device does, by this DivAlgo."),
            switch("--no-ftz", "Divide as a kernel compiled with --cce-ftz=false does."),
            switch("--precision-mode", "Set precisionMode."),
            switch("--saturate", "Use FP16's saturation mode."),
            switch("--revised-wrapper", "Follow the corrected subnormal wrapper."),
            option("--mask", "FILE", "A U8 for each element, in ND: 1 divides, 0 gives +0."),
        ],
        "The input files": [
            READING,
            file_options(
                "divisor",
                ReadOptions,
                "y",
                of="Y",
                only=("shape", "valid", "layout", "tensor", "column"),
            ),
        ],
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
    algo: str | None,
    device: str | None,
    high_precision: bool,
    no_ftz: bool,
    precision_mode: bool,
    saturate: bool,
    revised_wrapper: bool,
    mask: str | None,
    rounding: str | None,
    flush_subnormals: bool,
    json: bool,
    reading: ReadOptions,
    divisor: ReadOptions,
    writing: WriteOptions,
) -> None:
    """Divide numbers or files, as IEEE 754 says or, with --algo, as the Ascend 950 does.

    The hardware's core is only known to 1 ulp, and is modelled as correctly rounded.
    """
    for argument in (x, y, output or ""):
        if _OPTION.fullmatch(argument):
            raise ArgumentError(f"no such option: {argument!r}; see tilecast div --help")
    switches = {"ftz": not no_ftz, "precision_mode": precision_mode, "saturate": saturate}
    switches["revised_wrapper"] = revised_wrapper
    ieee = algo is None
    if ieee and any((mask, no_ftz, precision_mode, saturate, revised_wrapper)):
        raise ArgumentError("the device's options need --algo, such as --algo INTRINSIC")
    target = None if device is None else get_device(device)
    if (target or not ieee) and (rounding or flush_subnormals):
        raise ArgumentError(
            "--rounding and --flush-subnormals are for IEEE division, not for --algo or --device"
        )
    if high_precision and not (ieee and target):
        raise ArgumentError("--high-precision is for TDIV: it needs --device, and no --algo")
    if target is Device.A2_A3 and not ieee:
        raise ArgumentError("only the 950's Div has algos")
    mode, chosen = get_rounding(rounding), get_algo(0 if algo is None else algo)

    def operate(a: Array, b: Array, lanes: Array | None = None) -> Array:
        if ieee and target:
            return tdiv(a, b, high_precision=high_precision, device=str(target))
        if ieee:
            return divide(a, b, rounding=mode, flush_subnormals=flush_subnormals)
        return div(a, b, chosen, mask=lanes, **switches)

    details: dict[str, object] = {"algo": chosen.name, **switches}
    how = chosen.name + ", ftz off" * no_ftz + ", precision mode" * precision_mode
    how += ", saturating" * saturate + ", revised wrapper" * revised_wrapper
    if ieee and target:
        details = {"algo": "TDIV", "device": str(target), "high_precision": high_precision}
        how = f"TDIV on the {target}{', high precision' * high_precision}"
    elif ieee:
        details = {"algo": "IEEE", "rounding": mode.name, "flush_subnormals": flush_subnormals}
        how = f"IEEE 754, {mode}{', flushing' * flush_subnormals}"
    if output is None:
        if mask:
            raise ArgumentError("--mask is for files; name an OUTPUT")
        _divide_numbers(x, y, get_format(format or "fp32"), operate, how, details, json)
        return
    with ExitStack() as files:
        sources = [files.enter_context(open_source(x, format, reading))]
        options = overlay(reading, divisor)
        fmt = sources[0].format
        number = _number_source(y, fmt)
        sources.append(number or files.enter_context(open_source(y, format, options, fallback=fmt)))
        if mask:
            region = ReadOptions(shape=reading.shape, valid=reading.valid)
            sources.append(files.enter_context(open_source(mask, U8, region)))
        result = stream_files(operate, sources, output, writing)
    print_summary(output, result, _by(how, fmt), details, json)


def _by(how: str, fmt: Format) -> str:
    return "toward zero" if fmt.is_integer else f"by {how}"


def _number_source(item: str, fmt: Format) -> ArrayReader | None:
    """None if a file has this name, or if it is no number."""
    if not os.path.lexists(item):
        with suppress(ArgumentError):
            return array_source(from_codes(parse_item(item, fmt), fmt))
    return None


def _divide_numbers(
    x: str,
    y: str,
    fmt: Format,
    operate: Callable[[Array, Array], Array],
    how: str,
    details: dict[str, object],
    json: bool,
) -> None:
    try:
        a, b = (from_codes(parse_item(item, fmt), fmt) for item in (x, y))
    except ArgumentError as error:
        raise ArgumentError(f"{error}; to divide files, name an OUTPUT too") from None
    quotient = operate(a, b)
    rows = {
        name: {
            "code": fmt.hex(int(array.codes)),
            "value": repr(array.item()),
            "class": array.classify().value,
        }
        for name, array in (("x", a), ("y", b), ("quotient", quotient))
    }
    if json:
        print_json({"format": fmt.name, **details, **rows, "flags": str(quotient.flags)})
        return
    print(f"{fmt} {_by(how, fmt)}; flags {quotient.flags!s}")
    print_table([(name, *row.values()) for name, row in rows.items()], indent="  ")
