"""aclnnTransQuantParam, V1 to V3: FP32 scales and offsets as 64-bit words, and back.

Source: hicann/ops-nn, quant/trans_quant_param_v2/ (V2 and V3) and quant/trans_quant_param/ (V1).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecast._support.arguments import get_switch, plain_name
from tilecast.array import Array, stored_codes
from tilecast.ascend.status import Status, StatusError, as_status, refuse_both, require
from tilecast.control import Rounding, RoundingLike, get_rounding
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Codes, FormatLike, get_format
from tilecast.formats.catalog import FP32, S64, U64
from tilecast.formats.dtypes import is_tensor
from tilecast.kernels.ascend import fixpipe
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import apply
from tilecast.ops.operands import first_wrong, typed_operand
from tilecast.plans.ascend.device import Device, get_packing_device

_MAGNITUDE = 0x7FFFFFFF
_TWO_TO_THE_31 = 0x4F000000
_V1_ALIGNMENT = 16
_ROUND_MODES = (Rounding.RTZ, Rounding.RNE)  # by the vendor's number


class QuantParam(NamedTuple):
    """The fields of quantization words. Each is an array in the shape of the words."""

    scale: NDArray[np.float32]  # bits 13 to 31, which is all that the device reads
    offset: NDArray[np.int16]  # bits 37 to 45
    signed: NDArray[np.bool_]  # bit 46: an 8-bit result is S8, not U8
    shift: NDArray[np.uint8]  # bits 32 to 36: how far A2/A3 first shift right, or 0
    unused: NDArray[np.uint64]  # the word's other bits, in place


@dataclass(frozen=True)
class _Packing:
    """A request that passed the checks of shapes and types. It holds views, not copies."""

    scale: Array
    offset: Array | None
    round_mode: int
    words: Codes
    allow_nonfinite: bool

    def run(self) -> None:
        if not self.allow_nonfinite:
            _refuse_nonfinite(self.scale, "scale")
            if self.offset is not None:
                _refuse_nonfinite(self.offset, "offset")
        scale = np.broadcast_to(stored_codes(self.scale), self.words.shape)
        offset = 0 if self.offset is None else stored_codes(self.offset).reshape(-1)
        apply(fixpipe.packing_kernel(self.round_mode), [scale, offset], U64, out=self.words)


def trans_quant_param(
    scale: Values,
    offset: Values = None,
    round_mode: int | None = None,
    *,
    rounding: RoundingLike = None,
    format: FormatLike = None,
    dtype: FormatLike = None,
    out: Any = None,
    device: str = "950",
    storage_format: str | Sequence[str] = "ND",
    allow_nonfinite: bool = False,
) -> NDArray[Any]:
    """aclnnTransQuantParamV3. Returns the words, or raises `StatusError`.

    Args:
        scale: FP32, of shape (n,) or (1, n); on the 950 and without an offset also (g, n).
        offset: FP32, of shape (n,) or (1, n). In either of the two, a length of 1 is repeated.
        round_mode: 0 (the default) cuts the scale to 19 bits. 1 rounds it to nearest even, and
            flushes it if it is subnormal.
        rounding: In place of `round_mode`: "rtz" is 0, and "rne" is 1.
        format: U64 (the default) or S64, for a call without `out`. `dtype` is its other name.
        out: A uint64 or int64 array or tensor of the result's shape, with any strides. The array
            that is returned shares its memory.
        device: "950", "a2", "a3" or "310p".
        storage_format: The vendor's format of all three tensors, or of each. Only ND is legal.
        allow_nonfinite: Give the kernel's result for NaN and infinity, which the vendor forbids.
    """
    with as_status():
        refuse_both(rounding=rounding, round_mode=round_mode)
        refuse_both(format=format, dtype=dtype)
        if round_mode is None:
            round_mode = round_mode_of(rounding)
        if dtype is None:
            dtype = U64 if format is None else format
        packing = _checked_call(
            scale, offset, round_mode, out, device, storage_format, allow_nonfinite
        )
        word_format = get_format(dtype) if out is None else asarray(out).format
        if word_format not in (U64, S64):
            raise StatusError(f"dtype must be uint64 or int64, not {word_format}")
        packing.run()
    return out if isinstance(out, np.ndarray) else Array(packing.words, word_format).to_numpy()


def trans_quant_param_v2(
    scale: Values,
    offset: Values = None,
    *,
    format: FormatLike = None,
    dtype: FormatLike = None,
    out: Any = None,
    device: str = "950",
    storage_format: str | Sequence[str] = "ND",
    allow_nonfinite: bool = False,
) -> NDArray[Any]:
    """aclnnTransQuantParamV2, which is `trans_quant_param` with round mode 0."""
    return trans_quant_param(
        scale,
        offset,
        format=format,
        dtype=dtype,
        out=out,
        device=device,
        storage_format=storage_format,
        allow_nonfinite=allow_nonfinite,
    )


def trans_quant_param_v1(
    scale: Values, offset: Values = None, *, allow_nonfinite: bool = False
) -> NDArray[np.uint64]:
    """aclnnTransQuantParam, a host function that differs from the later ones.

    It keeps all 32 bits of the scale, and rounds ties of the offset away from zero. It does not
    repeat a single scale or offset. A result longer than 1 is padded with zeros to a multiple of
    16 words. `allow_nonfinite` applies only to the scale, because C defines no result for an
    offset outside int32.
    """
    with as_status():
        if scale is None:  # V1 returns PARAM_NULLPTR only for missing outputs
            raise StatusError("scale is required")
        scales = _vector(scale, "scale").reshape(-1)
        offsets = None if offset is None else _vector(offset, "offset").reshape(-1)
        if not get_switch(allow_nonfinite, "allow_nonfinite"):
            _refuse_nonfinite(scales, "scale")
        if offsets is not None:
            _refuse_beyond_int32(offsets)
    length = max(scales.size, 0 if offsets is None else offsets.size)
    padded = np.zeros((2, 1 if length == 1 else length + -length % _V1_ALIGNMENT), np.uint32)
    padded[0, : scales.size] = scales.codes
    if offsets is not None:
        padded[1, : offsets.size] = offsets.codes
    words = apply(fixpipe.packing_kernel(None), list(padded), U64).codes
    words[scales.size :] ^= 1 << fixpipe.SIGNED_POSITION  # V1 sets it only beside a scale
    return words


def unpack_quant_param(words: Values) -> QuantParam:
    """The fields of uint64 or int64 words, as the matrix unit reads them."""
    array = asarray(words)
    if array.format not in (U64, S64):
        raise ArgumentTypeError(f"words must be uint64 or int64, not {array.format}")
    bits = array.codes.reshape(-1)  # NumPy 1 takes a single uint64 with a Python int for floats
    field = (bits >> fixpipe.OFFSET_POSITION).astype(np.int16) & 0x1FF
    shift = ((bits >> fixpipe.SHIFT_POSITION & 0xF) + 1) * (
        bits >> fixpipe.SHIFT_ENABLE_POSITION & 1
    )
    used = (2 << fixpipe.SIGNED_POSITION) - (1 << fixpipe.UNUSED_BITS)
    fields = QuantParam(
        scale=np.asarray(bits & fixpipe.MULTIPLIER_MASK, np.uint32).view(np.float32),
        offset=(field ^ 0x100) - 0x100,
        signed=np.asarray(bits >> fixpipe.SIGNED_POSITION & 1, bool),
        shift=np.asarray(shift, np.uint8),
        unused=bits & ~np.uint64(used),
    )
    return QuantParam._make(each.reshape(array.shape) for each in fields)


def round_mode_of(rounding: RoundingLike) -> int:
    """The vendor's number for a rounding mode. None gives 0."""
    mode = get_rounding(rounding, Rounding.RTZ)
    if mode not in _ROUND_MODES:
        raise ArgumentError(f"the scale is rounded by RTZ (round mode 0) or RNE (1), not {mode}")
    return _ROUND_MODES.index(mode)


def _checked_call(
    scale: Values,
    offset: Values,
    round_mode: int,
    out: Any,
    device: str,
    storage_format: str | Sequence[str],
    allow_nonfinite: bool,
) -> _Packing:
    """Makes the checks of V2 and V3 that read no values. Allocates the words if `out` is None."""
    require(scale=scale)
    scales = _tensor(scale, "scale")
    offsets = None if offset is None else _vector(offset, "offset")
    _check_storage(storage_format)
    shape = _result_shape(scales, offsets, get_packing_device(device))
    if not isinstance(round_mode, int | np.integer) or round_mode not in (0, 1):
        raise ArgumentError(
            f"round_mode must be 0 (cut to 19 bits) or 1 (nearest even), not {round_mode!r}"
        )
    words = np.empty(shape, np.uint64) if out is None else _out_words(out, shape)
    allowed = get_switch(allow_nonfinite, "allow_nonfinite")
    return _Packing(scales, offsets, int(round_mode), words, allowed)


def _tensor(values: Values, name: str) -> Array:
    array = typed_operand(values, name, (FP32,))
    return array.reshape(1) if np.isscalar(values) else array


def _vector(values: Values, name: str) -> Array:
    array = _tensor(values, name)
    if array.size == 0 or array.shape not in ((array.size,), (1, array.size)):
        raise ArgumentError(
            f"{name} must have the shape (n,) or (1, n) with n > 0, not {array.shape}"
        )
    return array


def _check_storage(storage_format: str | Sequence[str]) -> None:
    formats = storage_format if isinstance(storage_format, list | tuple) else [storage_format]
    for name in formats:
        if plain_name(str(name)).removeprefix("acl_").removeprefix("format_") != "nd":
            raise ArgumentError(f"scale, offset and out must be stored as ND, not {name!r}")


def _result_shape(scale: Array, offset: Array | None, device: Device) -> tuple[int, ...]:
    if scale.ndim == 2 and len(scale) > 1 and scale.size:
        if device is not Device.ASCEND_950 or offset is not None:
            raise ArgumentError(
                f"a grouped scale, here {scale.shape}, needs the 950 and no offset; "
                "otherwise its shape must be (n,) or (1, n)"
            )
        return scale.shape
    _vector(scale, "scale")
    if offset is None or offset.size in (1, scale.size):
        return scale.shape
    if scale.shape != (1,):
        raise ArgumentError(
            f"the offset {offset.shape} does not fit the scale {scale.shape}: their lengths must "
            "be equal, or the offset's must be 1, or the scale's shape (1,)"
        )
    return (offset.size,)


def _out_words(out: Any, shape: tuple[int, ...]) -> Codes:
    if not (isinstance(out, np.ndarray | Array) or is_tensor(out)):
        raise ArgumentTypeError(f"out must be an array or a tensor, not {type(out).__name__}")
    array = asarray(out)
    if array.format not in (U64, S64):
        raise ArgumentTypeError(f"out must be uint64 or int64, not {array.format}")
    words = stored_codes(array)
    if words.shape != shape:
        raise ArgumentError(f"out must have the result's shape {shape}, not {words.shape}")
    if not words.flags.writeable or 0 in words.squeeze().strides:
        raise ArgumentError("out must be writable, not read-only or broadcast")
    return words


def _refuse_nonfinite(array: Array, name: str) -> None:
    if found := first_wrong(array, array.codes & _MAGNITUDE > FP32.max_code):
        raise StatusError(
            f"the {name} has {found}, but the vendor allows only finite values; "
            "allow_nonfinite gives the kernel's result"
        )


def _refuse_beyond_int32(offsets: Array) -> None:
    lowest = offsets.codes == _TWO_TO_THE_31 | 1 << FP32.sign_bit
    if found := first_wrong(offsets, (offsets.codes & _MAGNITUDE >= _TWO_TO_THE_31) & ~lowest):
        raise StatusError(f"V1 is defined only for offsets within int32, not for {found}")


class Executor:
    """A checked call that `execute` can run once."""

    def __init__(self, packing: _Packing) -> None:
        self._pending = [packing]


class Prepared(NamedTuple):
    status: Status
    workspace_size: int  # the model needs none
    executor: Executor | None  # None unless the status is SUCCESS


def get_workspace_size(
    scale: Values,
    offset: Values,
    round_mode: int,
    out: Any,
    *,
    device: str = "950",
    storage_format: str | Sequence[str] = "ND",
    allow_nonfinite: bool = False,
) -> Prepared:
    """aclnnTransQuantParamV3GetWorkspaceSize: checks shapes and types, and touches no data.

    This is the first of the vendor's two phases, which return a status and raise nothing. The
    arguments are those of `trans_quant_param`; call that to read why they are refused.
    """
    try:
        require(scale=scale, out=out)
        with as_status():
            packing = _checked_call(
                scale, offset, round_mode, out, device, storage_format, allow_nonfinite
            )
    except StatusError as error:
        return Prepared(error.status, 0, None)
    return Prepared(Status.SUCCESS, 0, Executor(packing))


def execute(executor: Executor | None) -> Status:
    """The second phase: reads the arrays as they are now, checks their values, and fills `out`."""
    if executor is None:
        return Status.PARAM_NULLPTR
    if not isinstance(executor, Executor) or not executor._pending:
        return Status.PARAM_INVALID
    try:
        with as_status():
            executor._pending.pop().run()
    except StatusError as error:
        return error.status
    return Status.SUCCESS
