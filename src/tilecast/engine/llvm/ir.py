"""Lane operations as LLVM vector instructions."""

from collections.abc import Iterable

from tilecast.engine.backend import Arithmetic, Branch, Comparison, FloatOperation, Logic, Turn

_FLOATS = {16: "half", 32: "float", 64: "double"}


class VectorIR:
    """Collects the instructions of one loop body. A vector is the name of an LLVM value."""

    register_bits = 256

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.block = "entry"  # the label of the block that is being written
        self.attributes = "nounwind"
        self.instructions: list[str] = []
        self.declarations: dict[str, str] = {}

    def type(self, bits: int, lanes: int | None = None) -> str:
        return f"<{lanes or self.lanes} x i{bits}>"

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self.instructions)}"
        self.instructions.append(f"{name} = {instruction}")
        return name

    def call(self, function: str, result: str, *arguments: tuple[str, str]) -> str:
        types = ", ".join(type_ for type_, _ in arguments)
        self.declarations[function] = f"declare {result} @{function}({types})"
        return self.emit(f"call {result} @{function}({', '.join(map(' '.join, arguments))})")

    def shuffle(self, a: str, type_: str, order: Iterable[int], b: str = "poison") -> str:
        indices = [f"i32 {index}" for index in order]
        mask = f"<{len(indices)} x i32> <{', '.join(indices)}>"
        return self.emit(f"shufflevector {type_} {a}, {type_} {b}, {mask}")

    def concatenate(self, pieces: list[str], bits: int, width: int) -> str:
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [
                self.shuffle(a, self.type(bits, width), range(2 * width), b) for a, b in pairs
            ]
            width *= 2
        return pieces[0]

    def gather(self, addresses: str, bits: int) -> str:
        return self.call(
            f"llvm.masked.gather.v{self.lanes}i{bits}.v{self.lanes}p0",
            self.type(bits),
            (f"<{self.lanes} x ptr>", addresses),
            ("i32", "1"),
            (self.type(1), "splat (i1 true)"),
            (self.type(bits), "poison"),
        )

    def load_halves(self, address: str, bits: int) -> tuple[str, str, list[int]]:
        """The upper and lower halves of words, and which word each lane holds."""
        words = self.emit(f"load {self.type(bits)}, ptr {address}, align 1")
        upper = self.arithmetic("lshr", words, self.constant(bits // 2, bits), bits)
        upper, lower = (self.resize(half, bits, bits // 2) for half in (upper, words))
        return upper, lower, list(range(self.lanes))

    def constant(self, value: int, bits: int) -> str:
        return f"splat (i{bits} {value})"

    def arithmetic(self, operation: Arithmetic, a: str, b: str, bits: int) -> str:
        type_ = self.type(bits)
        if operation in ("smin", "smax", "umin", "usub.sat"):
            return self.call(
                f"llvm.{operation}.v{self.lanes}i{bits}", type_, (type_, a), (type_, b)
            )
        result = self.emit(f"{operation} {type_} {a}, {b}")
        if operation in ("shl", "lshr"):  # LLVM leaves an oversized shift undefined
            fits = self.compare("ugt", self.constant(bits, bits), b, bits)
            return self.select(fits, result, "zeroinitializer", bits)
        return result

    def compare(self, comparison: Comparison, a: str, b: str, bits: int) -> str:
        return self.emit(f"icmp {comparison} {self.type(bits)} {a}, {b}")

    def logic(self, operation: Logic, a: str, b: str) -> str:
        return self.arithmetic(operation, a, b, 1)

    def invert(self, mask: str) -> str:
        return self.logic("xor", mask, "splat (i1 true)")

    def select(self, mask: str, a: str, b: str, bits: int) -> str:
        type_ = self.type(bits)
        return self.emit(f"select {self.type(1)} {mask}, {type_} {a}, {type_} {b}")

    def resize(self, a: str, bits: int, new_bits: int, signed: bool = False) -> str:
        if bits == new_bits:
            return a
        operation = "trunc" if new_bits < bits else "sext" if signed else "zext"
        return self.emit(f"{operation} {self.type(bits)} {a} to {self.type(new_bits)}")

    def bit_length(self, a: str, bits: int, at_most: int) -> str:
        type_ = self.type(bits)
        if bits == 32 and at_most <= 24:
            # Few CPUs count zeros in vectors. This conversion is exact, so no host mode alters it.
            floats = self.emit(f"sitofp {type_} {a} to <{self.lanes} x float>")
            codes = self.emit(f"bitcast <{self.lanes} x float> {floats} to {type_}")
            field = self.arithmetic("lshr", codes, self.constant(23, 32), 32)
            length = self.arithmetic("sub", field, self.constant(126, 32), 32)
            return self.arithmetic("smax", length, "zeroinitializer", 32)
        zeros = self.call(f"llvm.ctlz.v{self.lanes}i{bits}", type_, (type_, a), ("i1", "false"))
        return self.arithmetic("sub", self.constant(bits, bits), zeros, bits)

    def shift_out(self, a: str, count: str, bits: int) -> tuple[str, str]:
        rest = self.arithmetic("sub", self.constant(bits, bits), count, bits)
        return self.arithmetic("lshr", a, count, bits), self.arithmetic("shl", a, rest, bits)

    def look_up(self, table: tuple[int, ...], index: str, bits: int) -> str:
        name = f"@table{len(self.declarations)}"
        entries = ", ".join(f"i{bits} {entry}" for entry in table)
        self.declarations[name] = f"{name} = private constant [{len(table)} x i{bits}] [{entries}]"
        # Clamped again, so that not even a wrong kernel reads outside the table.
        index = self.arithmetic("umin", index, self.constant(len(table) - 1, bits), bits)
        offsets = self.resize(index, bits, 32)
        addresses = self.emit(f"getelementptr i{bits}, ptr {name}, {self.type(32)} {offsets}")
        return self.gather(addresses, bits)

    def quotient(self, a: str, b: str, shift: int, at_most: int) -> str:
        if at_most > 24:
            # A quotient that is not whole lies more than 2**-24 from any whole number. Below 2**28
            # a double is off by less than that in every rounding mode, so this is the floor.
            return self._truncated_ratio(a, b, shift, "double")
        # Floats hold the floor and the ceiling, so every rounding mode leads to one of the two.
        guess = self._truncated_ratio(a, b, shift, "float")
        dividend = self.arithmetic("shl", a, self.constant(shift, 32), 32)
        remainder = self.arithmetic("sub", dividend, self.arithmetic("mul", guess, b, 32), 32)
        borrow = self.arithmetic("ashr", remainder, self.constant(31, 32), 32)
        return self.arithmetic("add", guess, borrow, 32)

    def _truncated_ratio(self, a: str, b: str, shift: int, real: str) -> str:
        reals, words = f"<{self.lanes} x {real}>", self.type(32)
        dividend, divisor = (self.emit(f"sitofp {words} {x} to {reals}") for x in (a, b))
        scaled = self.emit(f"fmul {reals} {dividend}, splat ({real} {1 << shift}.0)")
        ratio = self.emit(f"fdiv {reals} {scaled}, {divisor}")
        return self.emit(f"freeze {words} {self.emit(f'fptosi {reals} {ratio} to {words}')}")

    def if_all(self, mask: str, then: Branch, otherwise: Branch) -> list[tuple[str, int]]:
        every = self.call(f"llvm.vector.reduce.and.v{self.lanes}i1", "i1", (self.type(1), mask))
        name = every.removeprefix("%")
        self.instructions.append(f"br i1 {every}, label %{name}.then, label %{name}.else")
        sides = []
        for label, branch in (("then", then), ("else", otherwise)):
            self.start_block(f"{name}.{label}")
            sides.append([(f"[{vector}, %{self.block}]", bits) for vector, bits in branch()])
            self.instructions.append(f"br label %{name}.end")
        self.start_block(f"{name}.end")
        return [
            (self.emit(f"phi {self.type(bits)} {first}, {second}"), bits)
            for (first, bits), (second, _) in zip(*sides, strict=True)
        ]

    def repeat(self, counts: list[str], turn: Turn, start: list[tuple[str, int]]) -> list[str]:
        count = counts[0]
        for other in counts[1:]:
            count = self.call("llvm.umin.i64", "i64", ("i64", count), ("i64", other))
        is_empty, before = self.emit(f"icmp eq i64 {count}, 0"), self.block
        name = is_empty.removeprefix("%")
        self.instructions.append(f"br i1 {is_empty}, label %{name}.end, label %{name}.turn")
        self.start_block(f"{name}.turn")
        types, firsts = ["i64", *(self.type(n) for _, n in start)], ["0", *(x for x, _ in start)]
        head = len(self.instructions)
        position, *carried = (self.emit("phi") for _ in types)  # completed below
        lasts = [self.emit(f"add nuw i64 {position}, 1"), *turn(position, carried)]
        more = self.emit(f"icmp ult i64 {lasts[0]}, {count}")
        self.instructions.append(f"br i1 {more}, label %{name}.turn, label %{name}.end")
        choices = [
            f"{type_} [{first}, %{before}], [{last}, %{self.block}]"
            for type_, first, last in zip(types, firsts, lasts, strict=True)
        ]
        for line, choice in enumerate(choices, head):
            self.instructions[line] += f" {choice}"
        self.start_block(f"{name}.end")
        return [self.emit(f"phi {choice}") for choice in choices[1:]]

    def float_operation(
        self, operation: FloatOperation, operands: list[str], bits: int, new_bits: int
    ) -> str:
        if operation == "fptosi":
            name = "fptosi.v{0}i32.v{0}f32"
            whole = self._constrained(name, operands, ("float", 32), ("i32", 32), [])
            return self.emit(f"freeze {self.type(32)} {whole}")
        name = f"{operation}.v{{0}}f{new_bits}"
        if operation == "sitofp" or bits != new_bits:
            name += f".v{{0}}{'i' if operation == 'sitofp' else 'f'}{bits}"
        source = f"i{bits}" if operation == "sitofp" else _FLOATS[bits]
        mode = [] if operation == "fpext" else ["round.dynamic"]
        return self._constrained(
            name, operands, (source, bits), (_FLOATS[new_bits], new_bits), mode
        )

    def is_nan(self, a: str, bits: int) -> str:
        name = f"fcmp.v{{0}}f{bits}"
        return self._constrained(name, [a, a], (_FLOATS[bits], bits), ("i1", 1), ["uno"])

    def _constrained(
        self,
        name: str,
        operands: list[str],
        source: tuple[str, int],
        result: tuple[str, int],
        options: list[str],
    ) -> str:
        """Emits a float operation that LLVM neither folds, moves nor drops, so its flags are real.

        It gets one register at a time, since it aborts on some that it would have to split.
        """
        (element, bits), (new_element, new_bits) = source, result
        count = self.register_bits // max(bits, new_bits)
        name = f"llvm.experimental.constrained.{name.format(count)}"
        taken, given = f"<{count} x {element}>", f"<{count} x {new_element}>"
        metadata = [("metadata", f'!"{option}"') for option in (*options, "fpexcept.strict")]
        pieces = []
        for start in range(0, self.lanes, count):
            parts = [
                self.shuffle(x, self.type(bits), range(start, start + count)) for x in operands
            ]
            parts = [self.emit(f"bitcast {self.type(bits, count)} {x} to {taken}") for x in parts]
            value = self.call(name, given, *((taken, x) for x in parts), *metadata)
            self.instructions[-1] += " strictfp"
            pieces.append(self.emit(f"bitcast {given} {value} to {self.type(new_bits, count)}"))
        self.attributes = "nounwind strictfp"
        return self.concatenate(pieces, new_bits, count)

    def start_block(self, label: str) -> None:
        self.block = label
        self.instructions.append(f"{label}:")

    def group_max(self, a: str, size: int, bits: int) -> str:
        # Widest exchange first: whole registers then coincide, and later steps are shared.
        for step in reversed(range(size.bit_length() - 1)):
            order = (lane ^ 1 << step for lane in range(self.lanes))
            a = self.arithmetic("smax", a, self.shuffle(a, self.type(bits), order), bits)
        return a
