"""An array of codes that knows their format."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilecast._support.atomic import PathLike, write_atomically
from tilecast._support.floors import NUMPY_1
from tilecast._support.guesses import AdvisingOnLikelyNames, refuse_call
from tilecast.control import Flags
from tilecast.engine import run
from tilecast.engine.runs import gather
from tilecast.errors import ArgumentError, ArgumentTypeError, ArrayIndexError, as_argument_errors
from tilecast.formats import Codes, Decomposition, Format, FormatLike, IntegerFormat, catalog
from tilecast.formats.dtypes import library_dtype, to_torch
from tilecast.formats.storage import byte_count, check_encodings, to_device_bytes
from tilecast.kernels.convert import conversion_kernel
from tilecast.placement.buffers import place
from tilecast.placement.layouts import LayoutLike, Placement
from tilecast.placement.shapes import ShapeLike
from tilecast.plans.conversion import resolve_conversion

if TYPE_CHECKING:
    from tilecast.ops import numpy_functions, operators
else:

    class _LateImport:
        """Stands in for a module of `ops`, which imports this one, until its first use."""

        def __init__(self, name: str) -> None:
            self._name = name

        def __getattr__(self, attribute: str) -> Any:
            globals()[self._name] = module = importlib.import_module(f"tilecast.ops.{self._name}")
            return getattr(module, attribute)

    numpy_functions, operators = _LateImport("numpy_functions"), _LateImport("operators")

_WRITE_CHUNK = 1 << 20
_NUMPY_FLOATS = (catalog.FP64, catalog.FP32, catalog.TF32, catalog.HF32, catalog.FP16)
_DLPACK_CPU = (1, 0)
_FORMAT_NAMES: tuple[type, ...] = (str, type)  # the types of "bf16" and of np.float16
_as_flags = cache(Flags)  # calling an enum takes five times as long
# Beside a float Array these need no check, and go straight to the operation. Array joins below.
_SIMPLE_OPERANDS: set[type] = {float, int}

Axes = int | tuple[int, ...] | None
Operator = Callable[["Array", Any], Any]


def _operator(symbol: Callable[[Any, Any], Any]) -> tuple[Operator, Operator, Operator]:
    """Makes the methods for `a + b`, `b + a` and `a += b`, or for those of another operator."""
    simple = set() if symbol in (operator.matmul, operator.pow) else _SIMPLE_OPERANDS

    def forward(self: Array, other: Any) -> Any:
        if type(other) in simple and type(self._format) is not IntegerFormat:
            return operators.ARITHMETIC[symbol].enter(self, other, None, None, False, False, None)
        return operators.operate(symbol, self, other)

    def reflected(self: Array, other: Any) -> Any:
        if type(other) in simple and type(self._format) is not IntegerFormat:
            return operators.ARITHMETIC[symbol].enter(other, self, None, None, False, False, None)
        return operators.operate(symbol, other, self)

    def in_place(self: Array, other: Any) -> Any:
        if not self._codes.ndim:  # it stands for a NumPy scalar, which never changes
            return forward(self, other)
        if type(other) in simple and type(self._format) is not IntegerFormat:
            return operators.ARITHMETIC[symbol].enter(self, other, None, None, False, False, self)
        return operators.operate(symbol, self, other, out=self)

    return forward, reflected, in_place


class Array(metaclass=AdvisingOnLikelyNames):
    """An array of codes with their format, as `asarray`, `from_codes` and every operation return.

    `to_numpy()` and `tolist()` give the values, and `codes` gives the bits. Views share memory, as
    in NumPy. The operators are `tilecast.add` and its kin, so each rounds once, to the format of
    its operands. Only `@` gives FP32, as `tilecast.matmul` does.
    """

    __slots__ = ("_codes", "_element_flags", "_flags", "_format")

    def __init__(
        self,
        codes: Codes,
        format: Format,
        flags: int = 0,
        element_flags: NDArray[np.uint8] | None = None,
    ) -> None:
        if type(format) in _FORMAT_NAMES:
            raise ArgumentTypeError(
                "make an Array with tilecast.convert(values, format), or with "
                "tilecast.from_codes(codes, format) for bit patterns"
            )
        self._codes = codes  # unsigned and one element wide, with any strides and byte order
        self._format = format
        self._flags = flags
        self._element_flags = element_flags

    @property
    def format(self) -> Format:
        return self._format

    @property
    def codes(self) -> Codes:
        """One unsigned code per element, also for the 4-bit types."""
        return self._codes.astype(self._format.code_dtype, copy=False)

    @property
    def flags(self) -> Flags:
        """The flags that the operation raised for any element.

        A slice keeps the flags of the whole result, unless the operation was given
        `element_flags=True`.
        """
        return _as_flags(self._flags)

    @property
    def element_flags(self) -> NDArray[np.uint8] | None:
        """The flags of each element, if the operation was given `element_flags=True`."""
        return self._element_flags

    @property
    def shape(self) -> tuple[int, ...]:
        return self._codes.shape

    @property
    def ndim(self) -> int:
        return self._codes.ndim

    @property
    def size(self) -> int:
        return self._codes.size

    @property
    def nbytes(self) -> int:
        """The length of `tobytes()`."""
        return byte_count(self._format, self.size)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise ArgumentTypeError(
                "a 0-d Array has no length; item() gives its number, and to_torch() gives a tensor"
            )
        return len(self._codes)

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Array:
        try:
            codes = np.asarray(self._codes[index])
        except (IndexError, TypeError, ValueError) as error:
            raise ArrayIndexError(str(error)) from None
        if self._element_flags is None:
            return Array(codes, self._format, self._flags)
        each = np.asarray(self._element_flags[index])
        return Array(codes, self._format, int(np.bitwise_or.reduce(each, axis=None)), each)

    def __setitem__(self, index: Any, values: Any) -> None:
        """Stores values, rounded to nearest even. One that the format would lose is refused."""
        operators.assign(self, index, values)

    def reshape(self, *shape: Any) -> Array:
        return self._rearranged("reshape", *shape)

    def transpose(self, *axes: Any) -> Array:
        return self._rearranged("transpose", *axes)

    @property
    def T(self) -> Array:  # noqa: N802
        return self.transpose()

    def copy(self) -> Array:
        return self._rearranged("copy")

    def flatten(self) -> Array:
        return self._rearranged("flatten")

    def ravel(self) -> Array:
        return self._rearranged("ravel")

    def squeeze(self, axis: Axes = None) -> Array:
        return self._rearranged("squeeze", axis)

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        return self._rearranged("swapaxes", axis1, axis2)

    def astype(self, format: FormatLike, *misplaced: NoReturn, **options: Any) -> Array:
        """A copy in another format. This is `tilecast.convert`, and takes its options."""
        if misplaced:
            refuse_call(operators.convert, misplaced, ())
        return operators.convert(self, format, **options)

    def max(
        self, axis: Axes = None, *misplaced: NoReturn, keepdims: bool = False, **unknown: NoReturn
    ) -> Array:
        """The largest element, of all or along axes. A NaN gives NaN, and +0 is above -0."""
        if misplaced or unknown:
            refuse_call(Array.max, misplaced, unknown)
        return operators.select(np.max, self, axis=axis, keepdims=keepdims)

    def min(
        self, axis: Axes = None, *misplaced: NoReturn, keepdims: bool = False, **unknown: NoReturn
    ) -> Array:
        """The smallest element, of all or along axes. A NaN gives NaN, and -0 is below +0."""
        if misplaced or unknown:
            refuse_call(Array.min, misplaced, unknown)
        return operators.select(np.min, self, nan_is_lowest=True, axis=axis, keepdims=keepdims)

    def sum(
        self, axis: Axes = None, *misplaced: NoReturn, keepdims: bool = False, **options: Any
    ) -> Array:
        """The sum, of all elements or along axes. This is `tilecast.sum`, and takes its options.

        So each addition of floats rounds to this format, unless you give an `accumulator`.
        Integers are summed in 64 bits, as in NumPy, unless you give a `format`.
        """
        if misplaced:
            refuse_call(Array.sum, misplaced, ())
        return operators.total(self, axis, keepdims, **options)

    def classify(self) -> Any:
        return self._format.classify(self._codes)

    def decompose(self) -> Decomposition:
        return self._format.decompose(self._codes)

    def to_numpy(self) -> NDArray[Any]:
        """The exact values, in the narrowest of float32, float64 and the integer dtypes."""
        fmt = self._format
        if isinstance(fmt, IntegerFormat):
            if fmt == catalog.S4X2:
                return np.asarray(self._widened(catalog.S8).view(np.int8))
            return self.codes.view(f"{'i' if fmt.signed else 'u'}{fmt.code_dtype.itemsize}")
        if fmt in (catalog.FP32, catalog.TF32, catalog.HF32):
            check_encodings(self._codes, fmt)
            return self.codes.view(np.float32)
        if not catalog.fits_fp32(fmt):
            return self._doubles()
        return self._widened(catalog.FP32).view(np.float32)

    def to_ml_dtypes(self) -> NDArray[Any]:
        """Views the memory under the ml_dtypes type, or under NumPy's own where it has one.

        The types that NumPy lacks need the optional package ml_dtypes.
        """
        return self.codes.view(library_dtype(self._format, "ml_dtypes"))

    def to_en_dtypes(self) -> NDArray[Any]:
        """Views the memory under the en_dtypes type, which exists for HiF8 and E1M2."""
        return self.codes.view(library_dtype(self._format, "en_dtypes"))

    def to_torch(self) -> Any:
        """Returns a tensor that shares this memory, as `torch.from_numpy` does.

        Read-only data, reversed data and 4-bit elements are copied.
        """
        return to_torch(self.codes, self._format)

    def tolist(self) -> Any:
        return (self.to_numpy() if self._format.is_integer else self._doubles()).tolist()

    def item(self) -> Any:
        if self.size != 1:
            raise ArgumentError(f"only an Array of one element is a number, not one of {self.size}")
        return self.reshape(()).tolist()

    def tobytes(
        self,
        *,
        shape: ShapeLike | None = None,
        valid: ShapeLike | None = None,
        row_stride: int | None = None,
        layout: LayoutLike | None = None,
        fractal: ShapeLike | None = None,
        packing: str | None = None,
        nibble_order: str | None = None,
    ) -> bytes:
        """Device bytes: C order, little-endian, 4-bit types packed with the low nibble first.

        The options are those of `save`, and give the bytes of the raw file that it would write.
        """
        given = {name: x for name, x in locals().items() if name != "self" and x is not None}
        if given:
            return place(self._codes, self._format, Placement.parse(**given)).tobytes()
        return to_device_bytes(self._codes, self._format).tobytes()

    def tofile(self, path: PathLike) -> None:
        """Writes `tobytes()`. A failure leaves an existing file as it was."""
        with write_atomically(path, self.nbytes) as stream:
            for start in range(0, self.size, _WRITE_CHUNK):
                piece = gather(self._codes, start, min(start + _WRITE_CHUNK, self.size))
                stream.write(to_device_bytes(piece, self._format).data)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        # Widening on the host would flush subnormals if the host is set to.
        to_double = dtype is not None and np.dtype(dtype) == np.float64
        values = self._doubles() if to_double and not self._format.is_integer else self.to_numpy()
        if copy is False and self.size and not np.may_share_memory(values, self._codes):
            raise ArgumentError(f"the values of {self._format} codes cannot be read without a copy")
        return np.asarray(values, dtype) if copy is None else np.array(values, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return numpy_functions.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, _types: Any, arguments: Any, options: Any) -> Any:
        return numpy_functions.call_function(function, arguments, options)

    def __dlpack__(self, **options: Any) -> Any:
        """Lends the memory to another library. A format that NumPy lacks is lent through torch."""
        if self._format.bits == 4:
            raise ArgumentTypeError(
                f"{self._format} elements are not packed in memory, as DLPack needs; use "
                "to_torch(), or to_numpy() for the values"
            )
        in_numpy = self._format.is_integer or self._format in _NUMPY_FLOATS
        return (self.to_ml_dtypes() if in_numpy else self.to_torch()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __bytes__(self) -> bytes:
        return self.tobytes()

    __add__, __radd__, __iadd__ = _operator(operator.add)
    __sub__, __rsub__, __isub__ = _operator(operator.sub)
    __mul__, __rmul__, __imul__ = _operator(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _operator(operator.truediv)
    __matmul__, __rmatmul__, __imatmul__ = _operator(operator.matmul)
    __pow__, __rpow__, __ipow__ = _operator(operator.pow)

    def _lacking_operator(self, other: object) -> Any:
        if isinstance(other, np.ndarray | np.generic):
            return NotImplemented  # NumPy then computes on the values
        raise ArgumentTypeError(
            "an Array has no //, % or bit operators; apply them to to_numpy() for the values, or "
            "to codes for the bits"
        )

    __floordiv__ = __mod__ = __and__ = __or__ = __xor__ = _lacking_operator
    __lshift__ = __rshift__ = _lacking_operator

    def __neg__(self) -> Array:
        return operators.negative(self)

    def __pos__(self) -> Array:
        return self.copy()

    def __abs__(self) -> Array:
        return operators.absolute(self)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __eq__(self, other: object) -> Any:
        """Compares values element by element, as NumPy does; compare `codes` for the bits."""
        return self._compare(operator.eq, other)

    def __ne__(self, other: object) -> Any:
        return self._compare(operator.ne, other)

    def __lt__(self, other: object) -> Any:
        return self._compare(operator.lt, other)

    def __le__(self, other: object) -> Any:
        return self._compare(operator.le, other)

    def __gt__(self, other: object) -> Any:
        return self._compare(operator.gt, other)

    def __ge__(self, other: object) -> Any:
        return self._compare(operator.ge, other)

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    __hash__ = None  # type: ignore[assignment]

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        def show(code: Any) -> str:
            if not self._format.is_valid(code):
                return f"invalid({self._format.hex(code)})"
            return repr(Array(np.asarray(code), self._format).item())

        parts = [
            np.array2string(self._codes, separator=", ", prefix="Array(", formatter={"all": show})
        ]
        if self.size == 0 or "..." in parts[0]:
            parts.append(f"shape={self.shape}")
        parts.append(f"format={self._format}")
        if self._flags:
            parts.append(f"flags={self.flags!s}")
        return f"Array({', '.join(parts)})"

    def _compare(self, comparison: Callable[[Any, Any], Any], other: object) -> Any:
        mine, theirs = self.to_numpy(), other.to_numpy() if isinstance(other, Array) else other
        with as_argument_errors():
            # NumPy 1.24 finds arrays of unlike shapes unequal, and compares U64 with S64 in floats.
            if isinstance(theirs, np.ndarray | list | tuple):
                np.broadcast_shapes(mine.shape, np.shape(theirs))
            if NUMPY_1 and {mine.dtype.kind, np.asarray(theirs).dtype.kind} == {"i", "u"}:
                mine, theirs = mine.astype(object), np.asarray(theirs).astype(object)
            return comparison(mine, theirs)

    def _rearranged(self, method: str, *arguments: Any) -> Array:
        with as_argument_errors():
            codes = getattr(self._codes, method)(*arguments)
        each = self._element_flags
        each = None if each is None else getattr(each, method)(*arguments)
        return Array(codes, self._format, self._flags, each)

    def _doubles(self) -> NDArray[np.float64]:
        codes = self.codes if self._format == catalog.FP64 else self._widened(catalog.FP64)
        return codes.view(np.float64)

    def _widened(self, wider: Format) -> Codes:
        check_encodings(self._codes, self._format)
        codes = np.empty(self.shape, wider.code_dtype)
        run(conversion_kernel(resolve_conversion(self._format, wider)), [self._codes], [codes])
        return codes


_SIMPLE_OPERANDS.add(Array)


def stored_codes(array: Array) -> Codes:
    """The codes as they lie in memory; `Array.codes` would copy those of the other byte order."""
    return array._codes


def set_flags(array: Array, flags: int, element_flags: NDArray[np.uint8] | None) -> Array:
    """Records the flags of the operation that has just written into `array`."""
    array._flags, array._element_flags = flags, element_flags
    return array
