"""Faster forms of the lane operations that LLVM lowers poorly for x86-64."""

from tilecast.engine.backend import Arithmetic
from tilecast.engine.llvm.ir import VectorIR

_ROW = 16  # a byte shuffle reads a table of this many entries


class Avx2IR(VectorIR):
    def arithmetic(self, operation: Arithmetic, a: str, b: str, bits: int) -> str:
        """These shifts give 0 for an oversized count by themselves, which LLVM does not see."""
        if operation not in ("shl", "lshr") or bits < 32 or not b.startswith("%"):
            return super().arithmetic(operation, a, b, bits)
        name = f"ps{'l' if operation == 'shl' else 'r'}lv.{'d' if bits == 32 else 'q'}.256"
        count = self.register_bits // bits
        register, pieces = self.type(bits, count), []
        for start in range(0, self.lanes, count):
            parts = (self.shuffle(x, self.type(bits), range(start, start + count)) for x in (a, b))
            operands = [(register, part) for part in parts]
            pieces.append(self.call(f"llvm.x86.avx2.{name}", register, *operands))
        return self.concatenate(pieces, bits, count)

    def shift_out(self, a: str, count: str, bits: int) -> tuple[str, str]:
        """Multiplies 16-bit lanes by powers of two, since AVX2 cannot shift each differently."""
        if bits != 16:
            return super().shift_out(a, count, bits)
        # `count` selects the low byte of 1 << (15 - count), and `count ^ 8` the high one.
        powers = [0] * 8 + [0x80 >> position for position in range(8)]
        both_bytes = self.arithmetic("mul", count, self.constant(0x0101, 16), 16)
        selectors = self.arithmetic("xor", both_bytes, self.constant(0x0800, 16), 16)
        power = self._shuffle_in_lanes(powers, selectors, 16)
        doubled = self.arithmetic("add", a, a, 16)
        wide = self.arithmetic("mul", self.resize(doubled, 16, 32), self.resize(power, 16, 32), 32)
        high = self.arithmetic("lshr", wide, self.constant(16, 32), 32)
        return self.resize(high, 32, 16), self.arithmetic("mul", doubled, power, 16)

    def look_up(self, table: tuple[int, ...], index: str, bits: int) -> str:
        """Small tables of bytes stay in registers, since a gather costs far more."""
        if len(table) > 128 or max(table) > 0xFF:
            return super().look_up(table, index, bits)
        if len(table) <= _ROW and bits > 8:
            upper_bytes_read_zero = int.from_bytes(b"\x80" * (bits // 8 - 1) + b"\0", "big")
            index = self.arithmetic("or", index, self.constant(upper_bytes_read_zero, bits), bits)
            return self._shuffle_in_lanes([*table, *[0] * _ROW][:_ROW], index, bits)
        selectors = self.resize(index, bits, 8)
        # A negative selector reads 0, so an index sees its own row and all before it. Each row is
        # stored as its difference from the one before, and the XOR of those is the row itself.
        result, previous = "zeroinitializer", [0] * _ROW
        for start in range(0, len(table), _ROW):
            row = [*table[start : start + _ROW], *[0] * _ROW][:_ROW]
            difference = [new ^ old for new, old in zip(row, previous, strict=True)]
            in_row = self.arithmetic("sub", selectors, self.constant(start, 8), 8)
            entries = self._shuffle_bytes(difference, in_row, self.lanes)
            result, previous = self.arithmetic("xor", result, entries, 8), row
        return self.resize(result, 8, bits)

    def load_halves(self, address: str, bits: int) -> tuple[str, str, list[int]]:
        """Two overlapping loads and a blend gather the halves of two registers, interleaved."""
        half, count = bits // 2, 512 // bits
        type_ = self.type(half, count)

        def load(position: int) -> str:
            shifted = self.emit(f"getelementptr i{half}, ptr {address}, i64 {position}")
            return self.emit(f"load {type_}, ptr {shifted}, align 1")

        def gather(which: int) -> str:
            blend = [lane + count * (lane % 2) for lane in range(count)]
            registers = [
                self.shuffle(load(start + which), type_, blend, load(start + count - 1 + which))
                for start in range(0, 2 * self.lanes, 2 * count)
            ]
            return self.concatenate(registers, half, count)

        order = [
            lane // count * count + lane % count // 2 + lane % 2 * count // 2
            for lane in range(self.lanes)
        ]
        return gather(1), gather(0), order

    def _shuffle_in_lanes(self, row: list[int], selectors: str, bits: int) -> str:
        count = self.lanes * bits // 8
        as_bytes = self.emit(f"bitcast {self.type(bits)} {selectors} to {self.type(8, count)}")
        entries = self._shuffle_bytes(row, as_bytes, count)
        return self.emit(f"bitcast {self.type(8, count)} {entries} to {self.type(bits)}")

    def _shuffle_bytes(self, row: list[int], selectors: str, count: int) -> str:
        width = min(count, 32)
        function = "llvm.x86.avx2.pshuf.b" if width == 32 else "llvm.x86.ssse3.pshuf.b.128"
        register = self.type(8, width)
        table = f"<{', '.join(f'i8 {entry}' for entry in row * (width // _ROW))}>"
        pieces = []
        for start in range(0, count, width):
            piece = self.shuffle(selectors, self.type(8, count), range(start, start + width))
            pieces.append(self.call(function, register, (register, table), (register, piece)))
        return self.concatenate(pieces, 8, width)


_AVX512_BYTES = 64


class Avx512IR(VectorIR):
    """For AVX-512 with VBMI, which permutes bytes across a whole register."""

    register_bits = 512

    def look_up(self, table: tuple[int, ...], index: str, bits: int) -> str:
        """Keeps a table in two registers if it fits, as whole entries or else as bytes."""
        if bits > 8 and len(table) * bits <= 2 * self.register_bits:
            return self._permute(table, index, bits)
        if len(table) > 2 * _AVX512_BYTES or max(table) > 0xFF:
            return super().look_up(table, index, bits)
        if bits == 8:
            return self._permute(table, index, 8)
        count = self.lanes * bits // 8
        selectors = self.emit(f"bitcast {self.type(bits)} {index} to {self.type(8, count)}")
        entries = self._permute(table, selectors, 8, count)
        lanes = self.emit(f"bitcast {self.type(8, count)} {entries} to {self.type(bits)}")
        return self.arithmetic("and", lanes, self.constant(0xFF, bits), bits)

    def load_halves(self, address: str, bits: int) -> tuple[str, str, list[int]]:
        type_ = self.type(bits // 2, 2 * self.lanes)
        halves = self.emit(f"load {type_}, ptr {address}, align 1")
        lower, upper = (self.shuffle(halves, type_, range(i, 2 * self.lanes, 2)) for i in (0, 1))
        return upper, lower, list(range(self.lanes))

    def _permute(self, table: tuple[int, ...], index: str, bits: int, count: int = 0) -> str:
        count, width = count or self.lanes, self.register_bits // bits
        register, entries = self.type(bits, width), [*table, *[0] * 2 * width]
        low, high = (
            (register, f"<{', '.join(f'i{bits} {x}' for x in entries[start : start + width])}>")
            for start in (0, width)
        )
        suffix = {8: "qi", 16: "hi", 32: "d", 64: "q"}[bits]
        function = f"llvm.x86.avx512.vpermi2var.{suffix}.512"
        pieces = []
        for start in range(0, count, width):
            order = (lane % count for lane in range(start, start + width))
            piece = register, self.shuffle(index, self.type(bits, count), order)
            pieces.append(self.call(function, register, low, piece, high))
        whole = self.concatenate(pieces, bits, width)
        return self.shuffle(whole, self.type(bits, max(count, width)), range(count))
