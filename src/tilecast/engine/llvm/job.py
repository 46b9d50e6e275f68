"""A job is a list of words that says what to run and where. This code, compiled once, walks it.

The words are the header, a record for each word of the loop's frame, and then for each outer axis,
innermost first, its extent and a stride for each record. Rows are cut into pieces, which are
numbered in C order.
"""

from enum import IntEnum

from tilecast.engine.llvm.scalar import Function, Word


class Header(IntEnum):
    LOOP = 0  # the address of the kernel's loop
    WIDTH_LOG2 = 1  # log2 of the lanes in a vector
    GROUP = 2
    CONTROL = 3  # MXCSR
    RAISES = 4  # byte i holds the flags that bit i of MXCSR stands for
    RECORDS = 5
    AXES = 6
    ROW_LANES = 7
    PIECE_LANES = 8  # whole vectors; a row's last piece also takes what is left over
    FIRST = 9  # the pieces to run
    STOP = 10
    CLAIM = 11  # how many pieces a thread takes at a time
    THREADS = 12


class Record(IntEnum):
    BASE = 0  # an address, or a plain word
    ADVANCE = 1  # what a whole vector adds to it
    ROLE = 2


class Role(IntEnum):
    OTHER = 0
    INPUT = 1  # adjacent words
    OUTPUT = 2


_STATUS_BITS = 6


def record(job: Word, position: Word) -> Word:
    return job.at(position * len(Record) + len(Header))


def _offset(job: Word, position: Word, lanes: Word) -> Word:
    return lanes * record(job, position)[Record.ADVANCE] >> job[Header.WIDTH_LOG2]


def _width(job: Word) -> Word:
    return job.function.emit(f"shl i64 1, {job[Header.WIDTH_LOG2]}")


def job_functions(has_mxcsr: bool) -> tuple[Function, Function]:
    """Returns the functions that walk a job.

    The last is `run_pieces(job, first, stop)`, which returns the flags.
    """
    run_piece = _run_piece()
    return run_piece, _run_pieces(run_piece, has_mxcsr)


def _run_piece() -> Function:
    """Generates the function that runs one piece without reaching past the end of any operand.

    The lanes that whole vectors leave over are covered by a last vector that ends where the piece
    does. It runs first, into spare memory, since an output may also be an input. If the piece is
    shorter than a vector, the inputs are copied to spare memory too, with their last group
    repeated. So every lane holds real inputs, and none raises a false flag.
    """
    f = Function("run_piece", 3)
    job, frame, lanes = f.parameters
    loop, records, width = job[Header.LOOP], job[Header.RECORDS], _width(job)
    left_over = lanes & width - 1
    with f.when(left_over.equals(0)):
        f.leave(f.call(loop, frame, lanes))

    last_frame, spares = f.reserve(records), f.reserve(records * width)
    covered = lanes.min(width)
    with f.count(0, records) as position:
        role, spare = record(job, position)[Record.ROLE], spares.at(position * width)
        address = frame[position] + _offset(job, position, lanes - covered)
        last_frame[position] = role.equals(Role.OUTPUT).choose(spare, address)
        with f.when(role.equals(Role.INPUT) & (lanes < width)):
            size, group = (_offset(job, position, n) for n in (lanes, job[Header.GROUP]))
            spare.copy_from(address, size)
            with f.count(size, _offset(job, position, width)) as byte:
                (spare + byte).store((spare + byte - group).load(8), 8)
            last_frame[position] = spare
    flags = f.variable(f.call(loop, last_frame, covered))
    with f.when(lanes > width):
        flags[0] |= f.call(loop, frame, lanes - left_over)
    with (
        f.count(0, records) as position,
        f.when(record(job, position)[Record.ROLE].equals(Role.OUTPUT)),
    ):
        address = frame[position] + _offset(job, position, lanes - covered)
        address.copy_from(last_frame[position], _offset(job, position, covered))
    f.leave(flags[0])
    return f


def _run_pieces(run_piece: Function, has_mxcsr: bool) -> Function:
    f = Function("run_pieces", 3)
    job, first, stop = f.parameters
    records, row_lanes = job[Header.RECORDS], job[Header.ROW_LANES]
    piece_lanes = job[Header.PIECE_LANES]
    pieces_in_row = (row_lanes // piece_lanes).max(1)
    frame, flags, piece = f.reserve(records), f.variable(), f.variable(first)
    callers, ours = f.variable(), f.variable(job[Header.CONTROL])
    if has_mxcsr:
        _mxcsr("st", callers)
        _mxcsr("ld", ours)

    with f.loop(lambda: piece[0] < stop):
        row, begin = f.variable(piece[0] // pieces_in_row), piece[0] % pieces_in_row
        end = (begin + stop - piece[0]).min(pieces_in_row)  # neighbours in a row run as one
        start = begin * piece_lanes
        with f.count(0, records) as position:
            frame[position] = record(job, position)[Record.BASE] + _offset(job, position, start)
        with f.count(0, job[Header.AXES]) as number:
            axis = record(job, records).at(number * (records + 1))
            index, row[0] = row[0] % axis[0], row[0] // axis[0]
            with f.count(0, records) as position:
                frame[position] += index * axis[position + 1]
        lanes = end.equals(pieces_in_row).choose(row_lanes, end * piece_lanes) - start
        flags[0] |= f.call(run_piece, job, frame, lanes)
        piece[0] += end - begin

    if has_mxcsr:
        _mxcsr("st", ours)
        _mxcsr("ld", callers)
        for bit in range(_STATUS_BITS):
            flags[0] |= (ours[0] >> bit & 1) * (job[Header.RAISES] >> 8 * bit & 0xFF)
    f.leave(flags[0])
    return f


def _mxcsr(direction: str, address: Word) -> None:
    address.function.write(f"call void @llvm.x86.sse.{direction}mxcsr(ptr {address.pointer()})")
