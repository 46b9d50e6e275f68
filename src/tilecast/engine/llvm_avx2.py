"""Faster forms of the two lane operations that LLVM lowers poorly for AVX2."""

from tilecast.engine.llvm_ir import VectorIR

_ROW = 16  # a byte shuffle reads a table of this many entries


class Avx2IR(VectorIR):
    def shift_out(self, a: str, count: str, bits: int) -> tuple[str, str]:
        """AVX2 cannot shift 16-bit lanes by different counts, but a product's halves will do."""
        if bits != 16:
            return super().shift_out(a, count, bits)
        # `count` selects the low byte of 1 << (15 - count), and `count ^ 8` the high one.
        powers = [0] * 8 + [0x80 >> position for position in range(8)]
        both_bytes = self.arithmetic("mul", count, self.constant(0x0101, 16), 16)
        selectors = self.arithmetic("xor", both_bytes, self.constant(0x0800, 16), 16)
        as_bytes = self.type(8, 2 * self.lanes)
        selectors = self.emit(f"bitcast {self.type(16)} {selectors} to {as_bytes}")
        power = self._shuffle_bytes(powers, selectors, 2 * self.lanes)
        power = self.emit(f"bitcast {as_bytes} {power} to {self.type(16)}")
        doubled = self.arithmetic("add", a, a, 16)
        wide = self.arithmetic("mul", self.resize(doubled, 16, 32), self.resize(power, 16, 32), 32)
        high = self.arithmetic("lshr", wide, self.constant(16, 32), 32)
        return self.resize(high, 32, 16), self.arithmetic("mul", doubled, power, 16)

    def look_up(self, table: tuple[int, ...], index: str, bits: int) -> str:
        """Small tables of bytes stay in registers, since a gather costs far more."""
        if len(table) > 128 or max(table) > 0xFF:
            return super().look_up(table, index, bits)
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

    def _shuffle_bytes(self, row: list[int], selectors: str, count: int) -> str:
        width = min(count, 32)
        function = "llvm.x86.avx2.pshuf.b" if width == 32 else "llvm.x86.ssse3.pshuf.b.128"
        register = self.type(8, width)
        table = f"<{', '.join(f'i8 {entry}' for entry in row * (width // _ROW))}>"
        pieces = []
        for start in range(0, count, width):
            piece = self.shuffle(selectors, self.type(8, count), range(start, start + width))
            pieces.append(self.call(function, register, (register, table), (register, piece)))
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [self.shuffle(a, self.type(8, width), range(2 * width), b) for a, b in pairs]
            width *= 2
        return pieces[0]
