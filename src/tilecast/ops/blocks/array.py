"""Elements together with their block scales."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilecast._support.arguments import get_switch
from tilecast._support.guesses import Advising, guided
from tilecast.array import Array
from tilecast.control import OCP, Flags, RoundingLike, get_rounding
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import FloatFormat, Format, FormatLike, IntegerFormat, catalog
from tilecast.formats.blocks import (
    MICRO_SPANS,
    BlockFormat,
    BlockFormatLike,
    Family,
    get_block_format,
)
from tilecast.formats.names import find_format
from tilecast.kernels.blocks.common import dequantize_kernel
from tilecast.ops.blocks.blocking import Blocking, Plane, get_axis, run_on_blocks
from tilecast.ops.blocks.tensor_scale import get_tensor_scale
from tilecast.ops.creation import Values, asarray, from_codes
from tilecast.ops.elementwise import valid_codes
from tilecast.placement.geometry import in_pairs
from tilecast.plans.blocks import get_block_size
from tilecast.plans.conversion import resolve_conversion


class BlockArray(Advising):
    """What `block_quantize` returns. The constructor rebuilds one from its stored parts.

    Each part is an array of its own type or of unsigned codes. NVFP4 also has `tensor_scale`,
    which may be a plain number too (1 if not given), and HiF4 has `micro8` and `micro4`. MX scales
    may also come in pairs, as `tilecast.ascend.dynamic_mx_quant` returns them.
    """

    __slots__ = ("_blocking", "_format", "_parts")

    def __init__(
        self,
        elements: Values,
        scales: Values,
        format: BlockFormatLike,
        *,
        axis: int = -1,
        block_size: int | None = None,
        tensor_scale: Values = None,
        micro8: Values = None,
        micro4: Values = None,
    ) -> None:
        fmt = self._format = get_block_format(format)
        if fmt.family is Family.NVFP4:
            scale = asarray(1 if tensor_scale is None else tensor_scale)
            if _holds_codes(scale):
                scale = from_codes(scale.codes, catalog.FP32)
            tensor_scale = get_tensor_scale(scale, stored=True)
        given = {"elements": elements, "scales": scales, "tensor_scale": tensor_scale}
        given.update(micro8=micro8, micro4=micro4)
        formats = fmt.part_formats
        for name, values in given.items():
            if (values is None) == (name in formats):
                problem = "needs" if values is None else "has no"
                raise ArgumentError(f"{fmt} {problem} {name}; its parts are {', '.join(formats)}")
        self._parts = {name: _as_part(given[name], formats[name], name) for name in formats}

        shape = self.shape
        self._blocking = Blocking(shape, get_axis(axis, shape), get_block_size(block_size, fmt))
        if fmt.family is Family.MX:
            self._parts["scales"] = _unpaired(self.scales, self._blocking)
        for name, expected in self._blocking.part_shapes(fmt).items():
            if self._parts[name].shape != expected:
                raise ArgumentError(
                    f"{name} has the shape {self._parts[name].shape}; elements of the shape "
                    f"{shape} in blocks of {self.block_size} along axis {self.axis} need {expected}"
                )

    @property
    def format(self) -> BlockFormat:
        return self._format

    @property
    def elements(self) -> Array:
        return self._parts["elements"]

    @property
    def scales(self) -> Array:
        """One for each block: the shape of the elements, with `axis` counting blocks."""
        return self._parts["scales"]

    @property
    def tensor_scale(self) -> Array | None:
        """NVFP4's scale for the whole tensor, as a 0-d FP32 Array."""
        return self._parts.get("tensor_scale")

    @property
    def parts(self) -> dict[str, Array]:
        """The arrays that must be stored, under the names that the constructor takes."""
        return dict(self._parts)

    @property
    def axis(self) -> int:
        return self._blocking.axis

    @property
    def block_size(self) -> int:
        return self._blocking.block_size

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape

    @property
    def flags(self) -> Flags:
        """The flags of rounding the elements: OF if one was clipped, NV if a scale is NaN."""
        return self.elements.flags

    @property
    def element_flags(self) -> NDArray[np.uint8] | None:
        return self.elements.element_flags

    @property
    def nbytes(self) -> int:
        """The device bytes of all parts."""
        return self._format.stored_bytes(self.shape, self.axis, self.block_size)

    @property
    def bits_per_element(self) -> float:
        """The average, with the scales included and FP6 counted as 6 bits."""
        bits = self._format.information_bits(self.shape, self.axis, self.block_size)
        return bits / max(self.elements.size, 1)

    def scale_words(self) -> Array:
        """HiF4's three levels as PTO's U32 words: E6M2 in the low byte, then micro8 and micro4."""
        if self._format.family is not Family.HIF4:
            raise ArgumentError(f"only hif4 has scale words; use scales for {self._format}")
        scales, micro8, micro4 = (
            self._parts[name].codes.astype(np.uint32) for name in ("scales", *MICRO_SPANS)
        )
        return Array(scales | micro8 << 8 | micro4 << 16, catalog.U32)

    @guided
    def dequantize(
        self,
        format: FormatLike = "fp32",
        *,
        rounding: RoundingLike = None,
        saturate: bool = False,
        element_flags: bool = False,
    ) -> Array:
        """Each element times its scales, rounded once to a float format.

        A NaN stays a NaN when saturating, as under the profile "ocp".
        """
        fmt, blocking = self._format, self._blocking
        mode = get_rounding(rounding)
        conversion = resolve_conversion(catalog.FP64, format, mode, saturate, OCP)
        destination = conversion.destination
        if not isinstance(destination, FloatFormat):
            raise ArgumentError(f"dequantize gives a float type such as FP32, not {destination}")
        planes = [Plane(valid_codes(self.elements)), Plane(self.scales.codes, self.block_size)]
        if fmt.family is Family.HIF4:
            planes += [
                Plane(blocking.unpack_bits(self._parts[name].codes, span), span)
                for name, span in MICRO_SPANS.items()
            ]
        constants = [] if self.tensor_scale is None else [int(self.tensor_scale.codes)]
        codes = np.empty(self.shape, destination.code_dtype)
        wants_each = get_switch(element_flags, "element_flags")
        each = np.empty(self.shape, np.uint8) if wants_each else None
        spans = tuple(plane.span if blocking.is_fusable else 1 for plane in planes[1:])
        kernel = dequantize_kernel(fmt, conversion, spans)
        flags = run_on_blocks(kernel, blocking, planes, constants, [Plane(codes)], each)
        return Array(codes, destination, flags, each)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError("the values of a BlockArray cannot be had without a copy")
        wanted = np.dtype(np.float32 if dtype is None else dtype)
        # A detour through FP32 would round twice.
        direct = find_format(wanted.name)
        values = self.dequantize(direct if isinstance(direct, FloatFormat) else catalog.FP64)
        return np.asarray(values, dtype=wanted)

    def _as_array(self) -> Array:
        raise ArgumentTypeError(
            "a BlockArray is not one array; pass its dequantize(format) or its elements, "
            "or store it with save_blocks"
        )

    def __repr__(self) -> str:
        flags = f", flags={self.flags!s}" if self.flags else ""
        return (
            f"BlockArray(format={self._format}, shape={self.shape}, axis={self.axis}, "
            f"block_size={self.block_size}{flags})"
        )


def _unpaired(scales: Array, blocking: Blocking) -> Array:
    """Takes scales out of Ascend's pairs. Anything else is returned as it is."""
    if scales.ndim != len(blocking.shape) + 1:
        return scales
    pairs = in_pairs(blocking.group_shape(blocking.block_size), blocking.axis)
    if scales.shape != pairs.stored_shape:
        return scales
    codes = pairs.extract(scales.codes.reshape(-1))
    is_padding_zero = np.count_nonzero(codes) == np.count_nonzero(scales.codes)
    return Array(codes, scales.format) if is_padding_zero else scales


def _holds_codes(array: Array) -> bool:
    return isinstance(array.format, IntegerFormat) and not array.format.signed


def _as_part(values: Values, fmt: Format, name: str) -> Array:
    array = asarray(values)
    if array.format == fmt:
        return array
    same_values = {array.format, fmt} == {catalog.E1M2X2, catalog.HIF4X2}
    if same_values or _holds_codes(array):
        return from_codes(array.codes, fmt)
    raise ArgumentTypeError(
        f"{name} holds {array.format}; it must hold {fmt}, or be an unsigned array of its codes"
    )
