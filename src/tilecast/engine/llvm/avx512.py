"""Faster forms for AVX-512 with VBMI, which permutes bytes across a whole register."""

from tilecast.engine.llvm.ir import VectorIR

_BYTES = 64


class Avx512IR(VectorIR):
    register_bits = 512

    def look_up(self, table: tuple[int, ...], index: str, bits: int) -> str:
        """Keeps a table in two registers if it fits, as whole entries or else as bytes."""
        if bits > 8 and len(table) * bits <= 2 * self.register_bits:
            return self._permute(table, index, bits)
        if len(table) > 2 * _BYTES or max(table) > 0xFF:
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
