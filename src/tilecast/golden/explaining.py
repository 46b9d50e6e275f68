"""`explain`: finding out why a dump differs."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tilecast._support.pipes import keeping_pipes
from tilecast.control import Profile, RoundingLike
from tilecast.errors import FileError
from tilecast.formats import FormatLike
from tilecast.golden.command_line import Origin
from tilecast.golden.matrices import PLACEMENTS
from tilecast.golden.operand import STORAGE_OPTIONS, Operand, PathOrValues, Scales, is_path
from tilecast.golden.report import Explanation
from tilecast.golden.request import OF_SCALE_FILES, Request, Setup
from tilecast.golden.search.diagnosis import Diagnosis
from tilecast.io.channels import Channels
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.ops.blocks import BlockArray
from tilecast.ops.creation import Values
from tilecast.placement.shapes import ShapeLike


def explain(
    x: PathOrValues,
    actual: PathOrValues,
    *,
    source: FormatLike = None,
    format: FormatLike = None,
    divisor: PathOrValues = None,
    operation: str | None = None,
    shape: ShapeLike | None = None,
    valid: ShapeLike | None = None,
    rounding: RoundingLike = None,
    saturate: bool | None = None,
    profile: Profile | str | None = None,
    multiplier: Values = None,
    zero_point: Values = None,
    flush_subnormals: bool | None = None,
    algo: str | None = None,
    quirks: Iterable[str] = (),
    pad: int = 0,
    **options: Any,
) -> Explanation:
    """Finds the causes that turn the reference result for `x` into the device's, `actual`.

    Args:
        x: The input, an array or a file. For a named operation of several, a tuple of them.
        divisor: The second input, if `x` is only the first.
        actual: An array, a file, or the device's bytes, in whatever layout they came. For a
            block format, a BlockArray, or the elements' file; `scale_file`, `scale_layout` and
            `scale_fractal` then describe that of the scales.
        source, format: The types of the inputs and of the result, unless those say it.

    The other arguments are those of `generate`, and say what the kernel was meant to do.
    """
    options |= {"rounding": rounding, "saturate": saturate, "profile": profile, "algo": algo}
    options |= {"multiplier": multiplier, "zero_point": zero_point}
    options |= {"flush_subnormals": flush_subnormals}
    if format is None and isinstance(actual, BlockArray):
        format = actual.format
    reading = ReadOptions.parse(shape=shape, valid=valid)
    request = Request.of(operation, source, format, options, quirks, reading, pad)
    inputs = [x] if divisor is None else [x, divisor]
    is_list = divisor is None and isinstance(x, tuple | list)
    if is_list and (request.is_product or request.input_count > 1):
        inputs = list(x)
    return diagnose(request, inputs, actual, ReadOptions())


@keeping_pipes()
def diagnose(
    request: Request, inputs: Sequence[PathOrValues], actual: PathOrValues, stored: ReadOptions
) -> Explanation:
    """`stored` holds the options that describe the dump's file."""
    given = request.settings
    request.refuse_stray_settings(() if request.is_product else OF_SCALE_FILES)
    dump = Operand(actual, request.block_format, stored, role="the dump")
    for x in filter(is_path, inputs):
        if dump.is_same_data(Operand(x, placement=request.reading)):
            raise FileError(f"{dump.name} is both an input and the dump")
    arrays, physical, whole = request.load(inputs)
    if not physical[0]:
        arrays, physical = [array.reshape(1) for array in arrays], [(1,)]
    if request.block_format:
        placement = WriteOptions.parse(
            layout=given.get("scale_layout"), fractal=given.get("scale_fractal")
        )
        dump = replace(dump, scales=Scales(file=given.get("scale_file"), placement=placement))
    elif request.format is None and (
        request.is_product or request.records(len(inputs)).general.takes_format
    ):
        request = replace(request, format=dump.own_format())
    setup = request.setup(arrays, physical, whole)
    return Diagnosis(request, setup, dump, _origin(request, setup, inputs, stored)).explanation()


def _origin(
    request: Request, setup: Setup, inputs: Sequence[PathOrValues], stored: ReadOptions
) -> Origin | None:
    """None unless all that the program reads is in files."""
    step, given = setup.program.last, request.settings
    files = {name: given[name] for name, x in step.parameters.items() if x.ndim}
    if not all(map(is_path, inputs)) or not all(isinstance(x, Channels) for x in files.values()):
        return None
    options: dict[str, Any] = files | {"axis": next((x.axis for x in files.values()), None)}
    if request.is_sum:
        options["axis"] = request.summed_axis(setup.frames[0].shape)
    if request.is_product:
        options["block_size"] = given.get("block_size")
    options |= {name: given.get(name) for name in PLACEMENTS} | vars(request.reading)
    options |= {f"out_{name}": getattr(stored, name) for name in STORAGE_OPTIONS}
    options["pad"] = step.destination.hex(setup.pad) if setup.pad else None
    stated = {name: value for name, value in options.items() if value is not None}
    return Origin(tuple(map(os.fspath, inputs)), stated)
