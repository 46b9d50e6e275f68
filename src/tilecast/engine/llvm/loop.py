"""Traces a kernel into an LLVM function that loops over whole vectors.

i32 run(i64 lanes, then per input a pointer or an i64, then per output a pointer)
"""

from collections.abc import Sequence

import numpy as np

from tilecast.engine.kernel import Counter, Halves, Kernel, Port, evaluate, flags_of
from tilecast.engine.lanes import Lanes
from tilecast.engine.llvm.ir import VectorIR

FUNCTION = "run"
_REGISTER_BITS = 256
_CACHE_LINE_BYTES = 64
_PREFETCH_BYTES = 1024


def trace(ir: VectorIR, kernel: Kernel, kinds: Sequence[type], element_flags: bool) -> str:
    """`kinds` holds the type of each operand: ndarray, int or Counter."""
    parameters, arguments, order = ["i64 %count"], [], list(range(ir.lanes))
    for position, (kind, port) in enumerate(zip(kinds, kernel.inputs, strict=True)):
        name, is_array = f"%input{position}", issubclass(kind, np.ndarray)
        parameters.append(f"{'ptr' if is_array else 'i64'} {name}")
        if is_array and port.per == 1:
            _prefetch(ir, name, port)
        if isinstance(port, Halves):
            upper, lower, order = ir.load_halves(_address(ir, name, port), port.bits)
            arguments += [Lanes(ir, half, port.bits // 2) for half in (upper, lower)]
        else:
            read = _load if is_array else _count if kind is Counter else _splat
            arguments.append(Lanes(ir, read(ir, name, port), port.bits))

    results, flags = evaluate(kernel.body, arguments, element_flags)
    for position, port in enumerate(kernel.output_ports(element_flags)):
        parameters.append(f"ptr %output{position}")
        _store(ir, f"%output{position}", port, results[position], order)
    witnesses = [flags] if isinstance(flags, Lanes) else [signal.witness for signal in flags]
    operation = "or" if isinstance(flags, Lanes) else "umax"
    totals = [_Total(ir, lanes, operation) for lanes in witnesses]
    loop_length = len(ir.instructions)
    if isinstance(flags, Lanes):
        each = totals[0].final().resize(8)
    else:
        final = [x._replace(witness=y.final()) for x, y in zip(flags, totals, strict=True)]
        each = flags_of(final, Lanes(ir, "zeroinitializer", 8))
    byte = ir.call(f"llvm.vector.reduce.or.v{ir.lanes}i8", "i8", (ir.type(8), each.vector))
    raised = ir.emit(f"zext i8 {byte} to i32")
    return "\n".join(
        [
            f"define i32 @{FUNCTION}({', '.join(parameters)}) nounwind {{",
            "entry:",
            "br label %loop",
            "loop:",
            f"%lane = phi i64 [0, %entry], [%next, %{ir.block}]",
            *(total.phi for total in totals),
            *ir.instructions[:loop_length],
            f"%next = add nuw i64 %lane, {ir.lanes}",
            "%more = icmp ult i64 %next, %count",
            "br i1 %more, label %loop, label %exit",
            "exit:",
            *ir.instructions[loop_length:],
            f"ret i32 {raised}",
            "}",
            *ir.declarations.values(),
        ]
    )


class _Total:
    """A running OR or maximum over the loop, folded into one register to leave the others free."""

    def __init__(self, ir: VectorIR, lanes: Lanes, operation: str) -> None:
        self._ir, self._bits = ir, lanes.bits
        self._count = min(ir.lanes, _REGISTER_BITS // lanes.bits)
        self._type = type_ = ir.type(lanes.bits, self._count)
        total = before = f"%before{len(ir.instructions)}"
        for start in range(0, ir.lanes, self._count):
            part = ir.shuffle(lanes.vector, ir.type(lanes.bits), range(start, start + self._count))
            if operation == "or":
                total = ir.emit(f"or {type_} {total}, {part}")
            else:
                function = f"llvm.{operation}.v{self._count}i{lanes.bits}"
                total = ir.call(function, type_, (type_, total), (type_, part))
        self._total = total
        self.phi = f"{before} = phi {type_} [zeroinitializer, %entry], [{total}, %{ir.block}]"

    def final(self) -> Lanes:
        repeated = (lane % self._count for lane in range(self._ir.lanes))
        return Lanes(self._ir, self._ir.shuffle(self._total, self._type, repeated), self._bits)


def _address(ir: VectorIR, base: str, port: Port) -> str:
    index = ir.emit(f"udiv exact i64 %lane, {port.per}")
    return ir.emit(f"getelementptr i{port.bits}, ptr {base}, i64 {index}")


def _prefetch(ir: VectorIR, base: str, port: Port) -> None:
    """Only a hint, so it does no harm past the end of the array."""
    ir.declarations["prefetch"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
    address = _address(ir, base, port)
    for line in range(0, ir.lanes * port.bits // 8, _CACHE_LINE_BYTES):
        ahead = ir.emit(f"getelementptr i8, ptr {address}, i64 {_PREFETCH_BYTES + line}")
        ir.instructions.append(f"call void @llvm.prefetch.p0(ptr {ahead}, i32 0, i32 3, i32 1)")


def _load(ir: VectorIR, base: str, port: Port) -> str:
    type_ = ir.type(port.bits, ir.lanes // port.per)
    words = ir.emit(f"load {type_}, ptr {_address(ir, base, port)}, align 1")
    if port.per == 1:
        return words
    return ir.shuffle(words, type_, (lane // port.per for lane in range(ir.lanes)))


def _store(ir: VectorIR, base: str, port: Port, result: Lanes, order: list[int]) -> None:
    words = ir.resize(result.vector, result.bits, port.bits)
    sources = [order.index(element) for element in range(0, ir.lanes, port.per)]
    if sources != list(range(ir.lanes)):
        words = ir.shuffle(words, ir.type(port.bits), sources)
    type_, address = ir.type(port.bits, ir.lanes // port.per), _address(ir, base, port)
    ir.instructions.append(f"store {type_} {words}, ptr {address}, align 1")


def _splat(ir: VectorIR, word: str, port: Port) -> str:
    first = ir.emit(f"insertelement {ir.type(64)} poison, i64 {word}, i32 0")
    return ir.resize(ir.shuffle(first, ir.type(64), [0] * ir.lanes), 64, port.bits)


def _count(ir: VectorIR, start: str, port: Port) -> str:
    first = _splat(ir, ir.emit(f"add i64 {start}, %lane"), port)
    steps = ", ".join(f"i{port.bits} {lane}" for lane in range(ir.lanes))
    return ir.arithmetic("add", first, f"<{steps}>", port.bits)
