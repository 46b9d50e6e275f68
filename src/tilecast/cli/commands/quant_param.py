"""`tilecast quant-param`"""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._support.arguments import parse_integer
from tilecast._support.atomic import refuse_overwriting
from tilecast.array import Array
from tilecast.ascend.quant_param import (
    round_mode_of,
    trans_quant_param,
    trans_quant_param_v1,
    unpack_quant_param,
)
from tilecast.cli.declaring import Argument, define, given_flags, option, switch
from tilecast.cli.options.files import file_options, overlay, print_summary, stream_files
from tilecast.cli.options.numeric import JSON
from tilecast.cli.output import print_json, print_table
from tilecast.errors import ArgumentError, FileError
from tilecast.formats.catalog import FP32, S64, U64
from tilecast.io.literals import parse_item
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import open_source
from tilecast.io.source import array_source
from tilecast.ops.creation import asarray, from_codes
from tilecast.plans.ascend.device import get_packing_device

EXAMPLES = """
tilecast quant-param --scale 0.3 --offset -1 --round-mode 1
tilecast quant-param --scale scale.bin --offset offset.bin --output words.bin
tilecast quant-param 0x40203f800000 70369810369741
tilecast quant-param words.bin --json
"""

_TEXT = ("text_as", "separator", "decimal", "skip_rows")
_WHERE = ("tensor", "column")


@define(
    Argument("words", "[WORD]...", "Words to explain, or files of them.", nargs=-1, required=False),
    options={
        "Options": [JSON],
        "Packing": [
            option("--scale", "VALUES", "An FP32 file, or numbers or codes between commas."),
            option("--offset", "VALUES", "The offsets, given in the same way as the scales."),
            option(
                "--round-mode",
                "0|1",
                "0 cuts the scale to 19 bits; 1 rounds it.",
                type=int,
                default=0,
            ),
            option("--rounding", "MODE", "rtz for --round-mode 0, or rne for --round-mode 1."),
            switch("--v1", "Pack as V1, which is a different function."),
            option("--device", "NAME", "950, a2, a3 or 310p.", default="950"),
            switch("--allow-nonfinite", "Give the kernel's result for NaN and infinity."),
            option("--output -o", "FILE", "Write the words to this file."),
            switch("--int64", "Write INT64, not UINT64."),
        ],
        "The input files": [
            file_options("reading", ReadOptions, only=("shape", *_WHERE, *_TEXT, "kind")),
            file_options("offset_file", ReadOptions, "offset", of="the offsets", only=_WHERE),
        ],
        "The output file": [
            file_options(
                "writing", WriteOptions, "out", of="the output", only=("tensor", "text_as", "kind")
            )
        ],
    },
    examples=EXAMPLES,
)
def command(
    words: tuple[str, ...],
    scale: str | None,
    offset: str | None,
    round_mode: int,
    rounding: str | None,
    v1: bool,
    device: str,
    allow_nonfinite: bool,
    output: str | None,
    int64: bool,
    json: bool,
    reading: ReadOptions,
    offset_file: ReadOptions,
    writing: WriteOptions,
) -> None:
    """Pack scales and offsets into words as aclnnTransQuantParamV3 does, or explain words."""
    get_packing_device(device)  # refuses an unknown device even for V1, which ignores it
    if rounding is not None:
        if "--round-mode" in given_flags():
            raise ArgumentError("--rounding and --round-mode are one option; give only one of them")
        round_mode = round_mode_of(rounding)
    if scale is None:
        if not words or any((offset, output, round_mode, rounding, v1, int64, allow_nonfinite)):
            raise ArgumentError("give --scale to pack, or else only words to explain")
        _explain(np.concatenate([_words(item, reading) for item in words]), json)
        return
    if words:
        raise ArgumentError(f"give --scale or words to explain, such as {words[0]!r}, but not both")
    if v1 and (round_mode or rounding):
        raise ArgumentError("V1 keeps all bits of the scale, so it has no --round-mode")
    scales = _values(scale, reading)
    offset_options = replace(overlay(reading, offset_file), shape=None)
    offsets = None if offset is None else _values(offset, offset_options)
    if v1:
        packed = trans_quant_param_v1(scales, offsets, allow_nonfinite=allow_nonfinite)
    else:
        packed = trans_quant_param(
            scales, offsets, round_mode, device=device, allow_nonfinite=allow_nonfinite
        )
    if output is None:
        _explain(packed.reshape(-1), json)
        return
    refuse_overwriting(output, [scale, offset])
    source = array_source(Array(packed, S64 if int64 else U64))
    result = stream_files(lambda piece: piece, [source], output, writing)
    how = "V1" if v1 else f"V3, round mode {round_mode}"
    details = {"version": 1} if v1 else {"version": 3, "round_mode": round_mode}
    print_summary(output, result, f"by TransQuantParam {how}", details, json)


def _values(given: str, options: ReadOptions) -> Array:
    """Reads numbers between commas, or else the file that has this name."""
    try:
        numbers = from_codes([parse_item(item, FP32) for item in given.split(",")], FP32)
    except ArgumentError as error:
        if not os.path.lexists(given):
            raise ArgumentError(f"there is no file {given!r}, and {error}") from None
        with open_source(given, None, options, fallback=FP32) as source:
            return source.load()
    return numbers.reshape(options.shape) if options.shape and numbers.size > 1 else numbers


def _words(item: str, options: ReadOptions) -> NDArray[np.uint64]:
    if (word := parse_integer(item)) is not None:
        if word >> 64:
            raise ArgumentError(f"{item} does not fit a 64-bit word")
        return np.array([word], np.uint64)
    if not os.path.lexists(item):
        raise ArgumentError(f"{item!r} is neither a file nor a word such as 0x40003f800000")
    with open_source(item, None, options, fallback=U64) as source:
        if source.format not in (U64, S64) or not source.size:
            raise FileError(
                f"{item} holds {source.size} {source.format} elements, not 64-bit words"
            )
        return source.load().codes.reshape(-1)


def _explain(words: NDArray[np.uint64], json: bool) -> None:
    fields = unpack_quant_param(words)
    scales = asarray(fields.scale)
    columns: dict[str, list[Any]] = {
        "word": [U64.hex(word) for word in words],
        "decimal": words.tolist(),
        "scale": [repr(value) for value in scales.tolist()],
        "scale_code": [FP32.hex(code) for code in scales.codes],
        "scale_class": [value_class.value for value_class in scales.classify()],
        "offset": fields.offset.tolist(),
        "output": ["S8" if signed else "U8" for signed in fields.signed],
        "shift": fields.shift.tolist(),
        "unused": [hex(bits) for bits in fields.unused.tolist()],
    }
    rows = list(zip(*columns.values(), strict=True))
    if json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        print_table([[name.replace("_", " ") for name in columns], *rows])
