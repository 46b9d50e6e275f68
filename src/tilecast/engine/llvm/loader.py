"""Makes LLVM's object code executable without LLVM, on Linux for x86-64 and AArch64.

The code is built for the large code model, in which every reference is to an absolute address.
"""

import ctypes
import mmap
import os
import struct
import weakref
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from tilecast.engine.llvm.job import python_function

_SYMBOL_TABLE, _RELOCATIONS, _NO_BITS = 2, 4, 8  # types of sections
_WRITTEN, _ALLOCATED = 1, 2  # flags of sections
# Types of relocations, from the ELF supplements of the two architectures.
_X86_64_ADDRESS = 1
_AARCH64_QUARTERS = {264: 0, 266: 16, 268: 32, 269: 48}  # the shift of each 16 bits of an address
_AARCH64_BRANCHES = (282, 283)
_AARCH64_FAR_JUMP = 0x58000050, 0xD61F0200  # ldr x16, the address that follows; br x16
_FAR_JUMP_BYTES = 16


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int  # a symbol table's names
    info: int  # the section that relocations apply to
    alignment: int
    entry_size: int


class LoadedCode:
    """Functions in memory. They are freed with this object, but not when the interpreter exits.

    `addresses` has the symbols that neither the code nor the process defines. Raises
    NotImplementedError for code that only LLVM can load, and OSError where executable memory is
    forbidden. The memory is never writable and executable at once.
    """

    def __init__(self, elf: bytes, addresses: Mapping[str, int]) -> None:
        (table,), (count,) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<H", elf, 60)
        headers = struct.iter_unpack("<IIQQQQIIQQ", elf[table : table + 64 * count])
        sections = list(map(_Section._make, headers))
        if any(x.flags & _WRITTEN or x.type == _NO_BITS for x in sections):
            raise NotImplementedError("the code has variables")

        def content(section: _Section) -> bytes:
            return elf[section.offset : section.offset + section.size]

        # A section keeps its place in the file, which is aligned as the section needs.
        relocations = [
            (sections[section.info].offset + offset, kind, symbol, addend)
            for section in sections
            if section.type == _RELOCATIONS and sections[section.info].flags & _ALLOCATED
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", content(section))
        ]
        image = bytearray(elf + bytes(-len(elf) % _FAR_JUMP_BYTES))
        size = len(image) + _FAR_JUMP_BYTES * len(relocations)
        private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        base = _call("mmap", 0, size, mmap.PROT_READ | mmap.PROT_WRITE, private, -1, 0)
        weakref.finalize(self, _call, "munmap", base, size).atexit = False

        (symbols,) = (x for x in sections if x.type == _SYMBOL_TABLE)
        names, values = content(sections[symbols.link]), []
        self._addresses: dict[str, int] = {}
        for start, index, offset in struct.iter_unpack("<I2xHQ8x", content(symbols)):
            name, value = names[start : names.index(0, start)].decode(), offset
            if 0 < index < count:
                self._addresses[name] = value = base + sections[index].offset + offset
            elif index == 0 and name:
                if name not in addresses and not hasattr(ctypes.pythonapi, name):
                    raise NotImplementedError(f"the process has no {name}")
                value = addresses.get(name) or python_function(name)
            values.append(value)
        for place, kind, symbol, addend in relocations:
            _relocate(image, place, kind, values[symbol] + addend)
        ctypes.memmove(base, bytes(image), len(image))
        _call("mprotect", base, size, mmap.PROT_READ | mmap.PROT_EXEC)

    def address(self, function: str) -> int:
        return self._addresses[function]


def _relocate(image: bytearray, place: int, kind: int, address: int) -> None:
    if kind == _X86_64_ADDRESS:
        struct.pack_into("<Q", image, place, address)
        return
    if kind in _AARCH64_QUARTERS:
        field = (address >> _AARCH64_QUARTERS[kind] & 0xFFFF) << 5
    elif kind in _AARCH64_BRANCHES:  # a branch does not reach far, so it goes by way of a jump
        field = (len(image) - place) // 4
        image += struct.pack("<IIQ", *_AARCH64_FAR_JUMP, address)
    else:
        raise NotImplementedError(f"the relocation {kind} is not known")
    struct.pack_into("<I", image, place, struct.unpack_from("<I", image, place)[0] | field)


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: int) -> int:
    function: Any = getattr(_c_library(), name)
    function.restype = ctypes.c_ssize_t if name == "mmap" else ctypes.c_int
    if (result := int(function(*map(ctypes.c_ssize_t, arguments)))) == -1:
        raise OSError(f"cannot allocate executable memory: {os.strerror(ctypes.get_errno())}")
    return result
