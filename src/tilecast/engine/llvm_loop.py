"""Traces a kernel into an LLVM function that loops over whole vectors.

i32 run(i64 lanes, then per input a pointer or an i64, then per output a pointer)
"""

from collections.abc import Sequence

import numpy as np

from tilecast.engine.kernel import Counter, Kernel, Port
from tilecast.engine.lanes import Lanes
from tilecast.engine.llvm_ir import VectorIR

FUNCTION = "run"


def trace(ir: VectorIR, kernel: Kernel, kinds: Sequence[type], element_flags: bool) -> str:
    """`kinds` holds the type of each operand: ndarray, int or Counter."""
    parameters, arguments = ["i64 %count"], []
    for position, (kind, port) in enumerate(zip(kinds, kernel.inputs, strict=True)):
        name = f"%input{position}"
        if issubclass(kind, np.ndarray):
            parameters.append(f"ptr {name}")
            vector = _load(ir, name, port)
        else:
            parameters.append(f"i64 {name}")
            vector = _count(ir, name, port) if kind is Counter else _splat(ir, name, port)
        arguments.append(Lanes(ir, vector, port.bits))

    results = kernel.body(*arguments)
    for position, port in enumerate(kernel.output_ports(element_flags)):
        parameters.append(f"ptr %output{position}")
        _store(ir, f"%output{position}", port, results[position])

    flags = results[-1]
    flags_type, scalar = ir.type(flags.bits), f"i{flags.bits}"
    reduce = f"@llvm.vector.reduce.or.v{ir.lanes}{scalar}"
    widen = {32: "bitcast", 64: "trunc"}.get(flags.bits, "zext")
    body = "\n  ".join(ir.instructions)
    declarations = "\n".join(ir.declarations.values())
    return f"""
define i32 @{FUNCTION}({", ".join(parameters)}) nounwind {{
entry:
  br label %loop
loop:
  %lane = phi i64 [0, %entry], [%next, %loop]
  %before = phi {flags_type} [zeroinitializer, %entry], [%raised, %loop]
  {body}
  %raised = or {flags_type} %before, {flags.vector}
  %next = add nuw i64 %lane, {ir.lanes}
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %exit
exit:
  %all = call {scalar} {reduce}({flags_type} %raised)
  %word = {widen} {scalar} %all to i32
  %flags = and i32 %word, 255
  ret i32 %flags
}}
declare {scalar} {reduce}({flags_type})
{declarations}
"""


def _address(ir: VectorIR, base: str, port: Port) -> str:
    index = ir.emit(f"udiv exact i64 %lane, {port.per}")
    return ir.emit(f"getelementptr i{port.bits}, ptr {base}, i64 {index}")


def _load(ir: VectorIR, base: str, port: Port) -> str:
    type_ = ir.type(port.bits, ir.lanes // port.per)
    words = ir.emit(f"load {type_}, ptr {_address(ir, base, port)}, align 1")
    if port.per == 1:
        return words
    return ir.shuffle(words, type_, (lane // port.per for lane in range(ir.lanes)))


def _store(ir: VectorIR, base: str, port: Port, result: Lanes) -> None:
    words = ir.resize(result.vector, result.bits, port.bits)
    if port.per > 1:
        words = ir.shuffle(words, ir.type(port.bits), range(0, ir.lanes, port.per))
    type_, address = ir.type(port.bits, ir.lanes // port.per), _address(ir, base, port)
    ir.instructions.append(f"store {type_} {words}, ptr {address}, align 1")


def _splat(ir: VectorIR, word: str, port: Port) -> str:
    first = ir.emit(f"insertelement {ir.type(64)} poison, i64 {word}, i32 0")
    return ir.resize(ir.shuffle(first, ir.type(64), [0] * ir.lanes), 64, port.bits)


def _count(ir: VectorIR, start: str, port: Port) -> str:
    first = _splat(ir, ir.emit(f"add i64 {start}, %lane"), port)
    steps = ", ".join(f"i{port.bits} {lane}" for lane in range(ir.lanes))
    return ir.arithmetic("add", first, f"<{steps}>", port.bits)
