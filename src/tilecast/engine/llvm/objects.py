"""Where CPython and NumPy keep an object's fields.

Sample objects must confirm this before it is used.
"""

import ctypes
import sys
import sysconfig
from enum import IntEnum

import numpy as np

from tilecast.engine.kernel import Words
from tilecast.engine.llvm.scalar import WORD_BYTES

C_CONTIGUOUS, WRITEABLE = 0x1, 0x400
_KNOWN_ABIS = (0x01000009, 0x02000000)
_NEW_FROM_DESCR = 94


class Field(IntEnum):
    """Offsets in words. NumPy's are those of `PyArrayObject_fields`, the same in 1.x and 2.x."""

    TYPE = 1
    DATA = 2  # in a Python float, its bits
    RANK = 3  # a C int
    SHAPE = 4
    STRIDES = 5
    BASE = 6  # the object that owns the memory, or null
    DTYPE = 7
    FLAGS = 8  # a C int


def word_at(address: int, index: int) -> int:
    return ctypes.c_uint64.from_address(address + index * WORD_BYTES).value


def _layout_is_known() -> bool:
    if (
        sys.implementation.name != "cpython"
        or sys.byteorder != "little"
        or sysconfig.get_config_var("Py_GIL_DISABLED")
        or object.__basicsize__ != Field.DATA * WORD_BYTES
        or np.ndarray.__basicsize__ <= Field.FLAGS * WORD_BYTES
    ):
        return False
    whole = np.empty((3, 5, 7), np.uint16)
    frozen, number = whole[1, :, 2:].view(np.int16), 1.5
    frozen.flags.writeable = False
    return word_at(id(number), Field.DATA) == 0x3FF8 << 48 and all(
        word_at(id(x), Field.TYPE) == id(np.ndarray)
        and word_at(id(x), Field.DATA) == x.ctypes.data
        and word_at(id(x), Field.RANK) & 0xFFFFFFFF == x.ndim
        and word_at(id(x), Field.BASE) == (0 if x.base is None else id(x.base))
        and word_at(id(x), Field.DTYPE) == id(x.dtype)
        and word_at(id(x), Field.FLAGS) & C_CONTIGUOUS == x.flags.c_contiguous
        and bool(word_at(id(x), Field.FLAGS) & WRITEABLE) == x.flags.writeable
        and word_at(word_at(id(x), Field.SHAPE), 1) == x.shape[1]
        and word_at(word_at(id(x), Field.STRIDES), 1) == x.strides[1]
        for x in (whole, frozen)
    )


LAYOUT_IS_KNOWN = _layout_is_known()


def data_address(array: Words) -> int:
    return word_at(id(array), Field.DATA) if LAYOUT_IS_KNOWN else int(array.ctypes.data)


def slot_of(kind: type, name: str) -> int:
    """Returns the offset, in words, at which an instance holds a slot."""
    sample: object = object.__new__(kind)
    marker = object()
    setattr(sample, name, marker)
    for index in range(kind.__basicsize__ // WORD_BYTES):
        if word_at(id(sample), index) == id(marker):
            return index
    raise LookupError(f"{name} is not a slot of {kind.__name__}")


def new_array_function() -> int:
    """The address of `PyArray_NewFromDescr`, from the table that NumPy gives extension modules."""
    for package in ("_core", "core"):
        module = sys.modules.get(f"numpy.{package}._multiarray_umath")
        if LAYOUT_IS_KNOWN and module is not None:
            signature = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
            table = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(module._ARRAY_API, None)
            if ctypes.PYFUNCTYPE(ctypes.c_uint)(word_at(table, 0))() in _KNOWN_ABIS:
                return word_at(table, _NEW_FROM_DESCR)
    raise LookupError("this NumPy's binary interface is not known")
