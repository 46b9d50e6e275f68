"""The dtypes of NumPy, ml_dtypes, en_dtypes and torch that hold our formats."""

from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from tilecast._support.optional import require
from tilecast.errors import ArgumentError, ArgumentTypeError, Error
from tilecast.formats import catalog
from tilecast.formats.base import Codes, Format
from tilecast.formats.names import find_format, other_names
from tilecast.formats.sharing import is_tensor as is_tensor
from tilecast.formats.sharing import lend
from tilecast.formats.storage import pack_nibbles, unpack_nibbles

ACCEPTED_DTYPES = (
    "float16, float32, float64, the 8- to 64-bit integers, and those ml_dtypes, en_dtypes and "
    "torch types that PTO has (such as bfloat16, float8_e4m3fn, hifloat8 and int4); "
    "from_codes takes raw codes"
)
_TORCH_PAIRS = "float4_e2m1fn_x2"
# Types with no dtype of their own, and the type whose dtype they borrow.
CARRIERS: dict[Format, Format] = {
    catalog.TF32: catalog.FP32,
    catalog.HF32: catalog.FP32,
    catalog.HIF4X2: catalog.E1M2X2,
}


@lru_cache(maxsize=256)
def format_of_dtype(dtype: Any) -> Format:
    # The dtype is looked up by name, so that no other library has to be imported.
    fmt = find_format(dtype.name if isinstance(dtype, np.dtype) else str(dtype))
    unpacked_by_torch = fmt in (catalog.S4X2, catalog.U4X2) and not isinstance(dtype, np.dtype)
    if fmt is None or unpacked_by_torch:
        raise ArgumentTypeError(f"unsupported dtype {dtype}; tilecast takes {ACCEPTED_DTYPES}")
    return fmt


def view_codes(values: Codes, fmt: Format) -> Codes:
    return values.view(fmt.code_dtype if values.dtype.isnative else fmt.code_dtype.newbyteorder())


def carries(held: Format, fmt: Format) -> bool:
    """Whether an array of `held` stands for one of `fmt`: as its dtype, or as unsigned codes."""
    return held in (fmt, CARRIERS.get(fmt), format_of_dtype(fmt.code_dtype))


def without_sign_extension(codes: Codes, fmt: Format) -> Codes:
    """Clears the high nibble of unpacked int4 elements, which may repeat their sign there."""
    return np.where(codes >= 0xF8, codes & 0xF, codes) if fmt == catalog.S4X2 else codes


def library_dtype(fmt: Format, library: str) -> np.dtype[Any]:
    names = other_names(CARRIERS.get(fmt, fmt))
    if names and hasattr(np, names[0]):
        return np.dtype(names[0])
    module = require(library, f"to_{library}()")
    for name in names:
        if hasattr(module, name):
            dtype: np.dtype[Any] = np.dtype(getattr(module, name))
            return dtype
    raise _no_such_dtype(module, fmt)


def _no_such_dtype(library: ModuleType, fmt: Format) -> ArgumentTypeError:
    """The error names the library's version, since a later one may have the dtype."""
    release = f"{library.__name__} {getattr(library, '__version__', '')}".strip()
    return ArgumentTypeError(
        f"{library.__name__} has no dtype for {fmt} (this is {release}); "
        "use to_numpy() for the values or codes for the bits"
    )


def to_torch(codes: Codes, fmt: Format) -> Any:
    torch = require("torch", "to_torch()")
    is_paired = fmt == catalog.E2M1X2
    names = [_TORCH_PAIRS] if is_paired else other_names(CARRIERS.get(fmt, fmt))
    if (fmt.bits == 4 and not is_paired) or not names or not hasattr(torch, names[0]):
        raise _no_such_dtype(torch, fmt)
    if is_paired:
        if codes.ndim == 0 or codes.shape[-1] % 2:
            raise ArgumentError(
                f"torch packs {fmt} in pairs, so the last axis of {codes.shape} must be even"
            )
        codes = pack_nibbles(codes)
    if not (codes.flags.writeable and codes.flags.aligned) or min(codes.strides, default=0) < 0:
        codes = codes.copy()
    memory = codes.view(f"i{codes.itemsize}")
    tensor = torch.from_numpy(memory).view(getattr(torch, names[0]))
    lend(memory, tensor)
    return tensor


def from_torch(tensor: Any) -> tuple[Codes, Format]:
    torch = require("torch", "reading a tensor")
    try:
        fmt = format_of_dtype(tensor.dtype)
        if tensor.device.type != "cpu":
            raise ArgumentTypeError(f"the tensor is on {tensor.device}; pass tensor.cpu()")
        if tensor.layout != torch.strided or tensor.is_nested:
            raise ArgumentTypeError("the tensor is sparse or nested; pass a dense one")
        carrier = getattr(torch, f"int{8 * fmt.code_dtype.itemsize}")
        codes = tensor.detach().resolve_neg().view(carrier).numpy().view(fmt.code_dtype)
    except (Error, MemoryError):
        raise
    except Exception as error:  # a subclass may raise anything
        raise ArgumentTypeError(
            f"cannot read the memory of this {type(tensor).__name__}; pass a plain tensor, as "
            f"from dequantize() or full_tensor() ({error!s:.200})"
        ) from error
    if fmt.bits > 4:
        return codes, fmt
    axis = _paired_axis(codes.shape, tensor.stride())
    pairs = np.swapaxes(np.atleast_1d(codes), axis, -1)
    return np.swapaxes(unpack_nibbles(pairs), axis, -1), fmt


def _paired_axis(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The two elements of a byte lie along the axis that was last before any transposing.

    That is the one with the shortest stride. An axis of one byte shares it with its neighbour.
    """
    if not strides or not strides[-1]:
        return -1
    axes = [axis for axis in reversed(range(len(shape))) if strides[axis]]
    return min(axes, key=lambda axis: (strides[axis], shape[axis] > 1))
