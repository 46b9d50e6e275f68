"""Traces a kernel into an LLVM function that loops over whole vectors.

    i64 run(ptr frame, i64 lanes)

The frame has a word for each input and output: an address, or the input itself. Then, input by
input, come its stride if its words lie apart, and the lengths and the strides of its steps.
`lanes` is whole vectors, or less than one: then the last group stands in for the rest.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import count
from typing import Any

from tilecast.engine.kernel import Access, Body, Halves, Kernel, Port, Steps, evaluate, flags_of
from tilecast.engine.lanes import Lanes, Series
from tilecast.engine.llvm.ir import VectorIR
from tilecast.engine.llvm.job import CACHE_LINE_BYTES

_PREFETCH_BYTES = 1024


def trace(
    ir: VectorIR, kernel: Kernel, body: Body, accesses: Sequence[Access], element_flags: bool
) -> str:
    output_ports = kernel.output_ports(element_flags)
    frame = (_frame_word(ir, position) for position in count())
    words = [next(frame) for _ in kernel.inputs + output_ports]
    readers = [
        _reader(ir, word, port, access, frame, kernel.group)
        for word, port, access in zip(words, kernel.inputs, accesses, strict=False)
    ]
    entry_length, ir.block = len(ir.instructions), "loop"

    arguments, order = [read() for read in readers], list(range(ir.lanes))
    if isinstance(port := kernel.inputs[0], Halves):
        upper, lower, order = arguments[0]
        arguments = [Lanes(ir, half, port.bits // 2) for half in (upper, lower)]
    results, flags = evaluate(body, arguments, element_flags)
    for word, port, result in zip(words[len(readers) :], output_ports, results, strict=True):
        _store(ir, _pointer(ir, word), port, result, order)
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
    raised = ir.emit(f"zext i8 {byte} to i64")
    return "\n".join(
        [
            f"define i64 @run(ptr %frame, i64 %count) {ir.attributes} {{",
            "entry:",
            *ir.instructions[:entry_length],
            "br label %loop",
            "loop:",
            f"%lane = phi i64 [0, %entry], [%next, %{ir.block}]",
            *(total.phi for total in totals),
            *ir.instructions[entry_length:loop_length],
            f"%next = add nuw i64 %lane, {ir.lanes}",
            "%more = icmp ult i64 %next, %count",
            "br i1 %more, label %loop, label %exit",
            "exit:",
            *ir.instructions[loop_length:],
            f"ret i64 {raised}",
            "}",
            *ir.declarations.values(),
        ]
    )


class _Total:
    """A running OR or maximum over the loop, folded into one register to leave the others free."""

    def __init__(self, ir: VectorIR, lanes: Lanes, operation: str) -> None:
        self._ir, self._bits = ir, lanes.bits
        self._count = min(ir.lanes, ir.register_bits // lanes.bits)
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


def _frame_word(ir: VectorIR, position: int) -> str:
    return ir.emit(f"load i64, ptr {ir.emit(f'getelementptr i64, ptr %frame, i64 {position}')}")


def _pointer(ir: VectorIR, word: str) -> str:
    return ir.emit(f"inttoptr i64 {word} to ptr")


def _reader(
    ir: VectorIR, word: str, port: Port, access: Access, frame: Iterator[str], group: int
) -> Callable[[], Any]:
    """Writes what an input needs before the loop, and returns what reads it inside."""
    if access == "counter":
        steps = ir.resize(_lane_numbers(ir, group), 32, port.bits)
        return partial(_count, ir, word, port, steps)
    if access == "word":
        constant = Lanes(ir, ir.resize(_splat(ir, word, 64), 64, port.bits), port.bits)
        return lambda: constant
    base = _pointer(ir, word)
    load = {"adjacent": _load, "same": _load_one}.get(access)
    if load is None:
        stride, numbers = next(frame), ir.resize(_lane_numbers(ir, group), 32, 64)
        offsets = ir.arithmetic("mul", numbers, _splat(ir, stride, 64), 64)
        load = partial(_gather, stride=stride, offsets=offsets)

    if isinstance(port, Steps):
        lengths, strides = ([next(frame) for _ in port.lengths] for _ in range(2))

        def locate(index: tuple[Any, ...]) -> str:
            address = base
            for position, step in zip(index, strides, strict=False):
                offset = ir.emit(f"mul i64 {position}, {step}")
                address = ir.emit(f"getelementptr i8, ptr {address}, i64 {offset}")
            return address

        @cache
        def read_run(index: tuple[Any, ...], block: str) -> list[str]:
            """Loads a run once in each basic block; one block's values may not reach another."""
            return _load_across(ir, locate(index), port, stride, offsets)

        def read_step(index: tuple[Any, ...]) -> Lanes:
            if access == "across" and isinstance(index[-1], int):
                return Lanes(ir, read_run(index[:-1], ir.block)[index[-1]], port.bits)
            return Lanes(ir, load(ir, locate(index), port), port.bits)

        return partial(Series, read_step, port.lengths, tuple(lengths))
    if access == "same":
        constant = Lanes(ir, load(ir, base, port), port.bits)
        return lambda: constant

    def read() -> Any:
        if access == "adjacent" and port.per == 1:
            _prefetch(ir, base, port)
        if isinstance(port, Halves):
            return ir.load_halves(_address(ir, base, port), port.bits)
        return Lanes(ir, load(ir, base, port), port.bits)

    return read


def _lane_numbers(ir: VectorIR, group: int) -> str:
    """Returns 0, 1, 2 and so on. The lanes past `count` repeat the numbers of the last group."""
    starts, places = (
        f"<{', '.join(f'i32 {lane & mask}' for lane in range(ir.lanes))}>"
        for mask in (-group, group - 1)
    )
    real = ir.call("llvm.umin.i64", "i64", ("i64", "%count"), ("i64", str(ir.lanes)))
    last = ir.emit(f"trunc i64 {ir.emit(f'sub i64 {real}, {group}')} to i32")
    return ir.arithmetic("add", ir.arithmetic("umin", starts, _splat(ir, last, 32), 32), places, 32)


def _address(ir: VectorIR, base: str, port: Port) -> str:
    index = ir.emit(f"udiv exact i64 %lane, {port.per}")
    return ir.emit(f"getelementptr i{port.bits}, ptr {base}, i64 {index}")


def _prefetch(ir: VectorIR, base: str, port: Port) -> None:
    """Prefetches ahead of the loop. A prefetch past the end of the array does no harm."""
    ir.declarations["prefetch"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
    address = _address(ir, base, port)
    for line in range(0, ir.lanes * port.bits // 8, CACHE_LINE_BYTES):
        ahead = ir.emit(f"getelementptr i8, ptr {address}, i64 {_PREFETCH_BYTES + line}")
        ir.instructions.append(f"call void @llvm.prefetch.p0(ptr {ahead}, i32 0, i32 3, i32 1)")


def _load(ir: VectorIR, base: str, port: Port) -> str:
    type_ = ir.type(port.bits, ir.lanes // port.per)
    words = ir.emit(f"load {type_}, ptr {_address(ir, base, port)}, align 1")
    if port.per == 1:
        return words
    return ir.shuffle(words, type_, (lane // port.per for lane in range(ir.lanes)))


def _load_one(ir: VectorIR, base: str, port: Port) -> str:
    return _splat(ir, ir.emit(f"load i{port.bits}, ptr {base}, align 1"), port.bits)


def _gather(ir: VectorIR, base: str, port: Port, stride: str = "", offsets: str = "") -> str:
    first = ir.emit(f"getelementptr i8, ptr {base}, i64 {ir.emit(f'mul i64 %lane, {stride}')}")
    return ir.gather(ir.emit(f"getelementptr i8, ptr {first}, {ir.type(64)} {offsets}"), port.bits)


def _load_across(ir: VectorIR, base: str, port: Steps, stride: str, offsets: str) -> list[str]:
    """Loads a vector for each of the last steps, by shuffles, which cost far less than gathers."""
    first = ir.emit(f"getelementptr i8, ptr {base}, i64 {ir.emit(f'mul i64 %lane, {stride}')}")
    places = (ir.emit(f"extractelement {ir.type(64)} {offsets}, i32 {n}") for n in range(ir.lanes))
    runs = [ir.emit(f"getelementptr i8, ptr {first}, i64 {place}") for place in places]
    length, bits = port.lengths[-1] or 0, port.bits
    side = min(length, 128 // bits)  # of the squares that are transposed

    def piece(run: str, start: int) -> str:
        address = ir.emit(f"getelementptr i{bits}, ptr {run}, i64 {start}")
        return ir.emit(f"load {ir.type(bits, side)}, ptr {address}, align 1")

    def interleaved(a: str, b: str, half: int) -> str:
        order = (n - n % side + (half * side + n % side) // 2 for n in range(ir.lanes))
        return ir.shuffle(a, ir.type(bits), (x + n % 2 * ir.lanes for n, x in enumerate(order)), b)

    steps = []
    for start in range(0, length, side):
        pieces = [piece(run, start) for run in runs]
        rows = [ir.concatenate(pieces[row::side], bits, side) for row in range(side)]
        for _ in range(side.bit_length() - 1):
            pairs = zip(rows, rows[side // 2 :], strict=False)
            rows = [interleaved(a, b, half) for a, b in pairs for half in (0, 1)]
        steps += rows
    return steps


def _store(ir: VectorIR, base: str, port: Port, result: Lanes, order: list[int]) -> None:
    words = ir.resize(result.vector, result.bits, port.bits)
    sources = [order.index(element) for element in range(0, ir.lanes, port.per)]
    if sources != list(range(ir.lanes)):
        words = ir.shuffle(words, ir.type(port.bits), sources)
    type_, address = ir.type(port.bits, ir.lanes // port.per), _address(ir, base, port)
    ir.instructions.append(f"store {type_} {words}, ptr {address}, align 1")


def _splat(ir: VectorIR, scalar: str, bits: int) -> str:
    first = ir.emit(f"insertelement {ir.type(bits)} poison, i{bits} {scalar}, i32 0")
    return ir.shuffle(first, ir.type(bits), [0] * ir.lanes)


def _count(ir: VectorIR, start: str, port: Port, steps: str) -> Lanes:
    first = ir.resize(_splat(ir, ir.emit(f"add i64 {start}, %lane"), 64), 64, port.bits)
    return Lanes(ir, ir.arithmetic("add", first, steps, port.bits), port.bits)
