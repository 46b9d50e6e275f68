"""From a proof to a sentence, and what can be said of the elements that are left."""

import math

import numpy as np

from tilecast.formats import BinaryFormat
from tilecast.golden.factors import Fit
from tilecast.golden.moves.pair import DumpAndGolden
from tilecast.golden.moves.proof import FILL, MARGIN_BITS, Proof, spell_run
from tilecast.golden.moves.result import Move
from tilecast.golden.noise import Noise, is_numeric, values
from tilecast.golden.patterns import describe_rank, describe_rotation
from tilecast.golden.sampling import spread_over
from tilecast.golden.wording import code_and_value, counted, narrow_slice
from tilecast.program.elements import Indices, Sort, distance, place
from tilecast.program.steps import with_details

_LISTED_REGIONS = 4
_ROUNDING_ULP = 2
_ROTATION_SAMPLE = 3 * 5 * 512  # a multiple of the usual sizes of a head
_TELLING_CODES = 8  # fewer may be in another order, or foreign to the golden, by chance


def describe(pair: DumpAndGolden, proof: Proof) -> Move:
    pool, positions, sources = proof.pool, proof.positions, proof.sources
    name, text, where = proof.map.name, proof.map.text, _where(pair, proof)
    if name == FILL:
        text = f"all hold {code_and_value(int(pool.codes[0]), pair.format)}, as if never written"
        return Move(name, text, where, "", (), positions, None)
    if name == "shift":
        name, text = _shift(pair, proof)
    if pool.swap:
        name, text = name or "bytes", f"{text + ', and ' if text else ''}each comes {pool.swap}"
    if pool.origins is not None:
        sources, text = pool.origins[sources], f"within that layout, {text}"
    errors = pair.dump[positions] - pair.in_place[positions]
    if (errors == errors[0]).all() and positions[-1] < pair.golden.size:
        error = int(errors[:1].view(f"i{errors.itemsize}")[0])
        text += f"; on this data, that equals adding {error} to each code"
    example = f"dump{_index(positions[0], pair.dump_columns)} is "
    if pool.byte_offset:
        example += f"from byte {pool.byte_offset} of "
    example += f"golden{_index(sources[0], pair.columns)}"
    is_readable = proof.gives_all and not (pool.swap or pool.byte_offset or proof.misses)
    options = proof.map.options if is_readable and pair.valid is None else ()
    is_plain = not (proof.regions or pool.swap or pool.byte_offset) and pool.origins is None
    reach = proof.map.source(np.arange(pair.dump.size)) if is_plain else None
    return Move(name, text, where, example, options, positions, sources, reach)


def _index(position: int, columns: int) -> str:
    return "[{}, {}]".format(*divmod(position, columns)) if columns else f"[{position}]"


def _where(pair: DumpAndGolden, proof: Proof) -> str:
    size, regions = pair.dump.size, proof.regions
    if not regions:
        return "scattered"
    spelled = [str(x.spell(pair.dump_columns, size)) for x in regions[:_LISTED_REGIONS]]
    where = "throughout" if spelled in (["[:]"], ["[:, :]"]) else f"in {', '.join(spelled)}"
    if more := len(regions) - len(spelled):
        where += f" and {counted(more, 'other region')}"
    return f"{where} (but for {proof.misses:,} there)" if proof.misses else where


def _shift(pair: DumpAndGolden, proof: Proof) -> tuple[str, str]:
    pool, step = proof.pool, int(proof.sources[0] - proof.positions[0])
    bits = step * pair.format.bits + 8 * pool.byte_offset
    if not bits:
        return "", ""
    amount = counted(abs(bits) // 8, "byte")
    if pool.byte_offset:
        amount += ", which cuts through elements,"
    else:
        rows = divmod(abs(step), pair.dump_columns) if pair.dump_columns else (0, 1)
        sizes = [] if rows[1] else [counted(rows[0], "row")]
        if bits % 8 == 0:
            sizes.append(amount)
        amount = with_details(counted(abs(step), "element"), sizes)
    source = None
    if len(proof.regions) == 1 and pool.origins is None and not pool.byte_offset:
        source = proof.regions[0].spell(pair.columns, pair.golden.size, step)
    named = f"golden{source}" if source and " " not in source.replace(", ", "") else None
    within = proof.sources[proof.sources < pair.dump.size]
    is_also_in_place = np.count_nonzero(pair.agrees(within, pool, within))
    if not pool.byte_offset and 10 * is_also_in_place >= 9 * proof.sources.size:
        what = f"a stale or repeated copy of {named or 'the data'}"
        return "repeat", f"{what}, which lies {amount} {'later' if bits > 0 else 'earlier'}"
    text = f"shifted {amount} toward the {'start' if bits > 0 else 'end'}"
    return "shift", f"{named}, {text}" if named else text


def find_pattern(pair: DumpAndGolden) -> str:
    """A sentence on how the values may have been computed, if the errors show that."""
    at, fmt = np.flatnonzero(pair.wrong), pair.format
    if not at.size or pair.dump.size != pair.golden.size or not is_numeric(fmt):
        return ""
    if (text := _few_bits(pair, at)) or 8 * at.size <= pair.dump.size:
        return text
    dump, golden = (x.reshape(pair.shape) for x in (pair.dump, pair.golden))
    return describe_rank(dump, golden, fmt) or ("" if fmt.is_integer else _rotation(pair))


def describe_rest(
    pair: DumpAndGolden,
    left: Indices,
    has_moves: bool,
    noise: Noise | None,
    fit: Fit | None,
    pattern: str,
) -> tuple[str, ...]:
    """`left` are the wrong elements that are neither moved nor noise."""
    if fit and fit.rest and not fit.outliers.size:
        return (str(fit),)
    if fit:
        return str(fit), *_what_is_left(pair, fit.outliers)
    within = [f"Values count as equal within the dump's noise, up to {noise}."] if noise else []
    if has_moves:
        return *within, *_what_is_left(pair, left), *filter(None, [pattern])
    if not (wrong := np.flatnonzero(pair.wrong) if noise else left).size:
        return ()
    text = "No misplacement explains any of them better than chance would"
    text += f"; they lie in {where}." if (where := _bounds(pair, wrong)) else "."
    if pattern:
        return text, pattern
    if noise and 2 * left.size < wrong.size and not _within_ulps(pair, wrong):
        if not left.size:
            return text, f"All are within noise of up to {noise}."
        return text, *within, *_what_is_left(pair, left)
    return text, *filter(None, [_trait(pair, wrong)])


def _what_is_left(pair: DumpAndGolden, left: Indices) -> tuple[str, ...]:
    if not left.size:
        return ("Nothing is left.",)
    text = f"{counted(left.size, 'element')} {'is' if left.size == 1 else 'are'} left"
    text += f", in {where}." if (where := _bounds(pair, left)) else "."
    return text, *filter(None, [_trait(pair, left)])


def _within_ulps(pair: DumpAndGolden, at: Indices) -> str:
    if at[-1] >= pair.golden.size:
        return ""
    got, own = place(pair.dump[at], pair.format), place(pair.golden[at], pair.format)
    is_finite = max(got.sort.max(), own.sort.max()) < Sort.INFINITE
    if is_finite and (ulps := int(distance(got.ordinal, own.ordinal).max())) <= _ROUNDING_ULP:
        if np.array_equal(pair.dump[at], pair.golden[at]):  # a factor has left them out
            return "They equal the golden."
        return f"All are within {ulps} ulp of the golden: give `explain` the input too."
    return ""


def _bounds(pair: DumpAndGolden, at: Indices) -> str:
    columns, size = pair.dump_columns, pair.dump.size
    if not columns:
        is_narrow = 2 * (at[-1] - at[0]) < size
        return spell_run(int(at[0]), int(at[-1]) + 1, 0, size) if is_narrow else ""
    bounds = [(int(along.min()), int(along.max())) for along in np.divmod(at, columns)]
    return narrow_slice(bounds, (size // columns, columns))


def _few_bits(pair: DumpAndGolden, at: Indices) -> str:
    """A sentence if the elements are near the golden's, but have far fewer significant bits."""
    if not isinstance(pair.format, BinaryFormat):
        return ""
    got, own = (int(np.bitwise_or.reduce(x[at])) for x in (pair.dump, pair.golden))
    lost = (got & -got).bit_length() - (own & -own).bit_length()
    kept = pair.format.precision + pair.format.low_zero_bits + 1 - (got & -got).bit_length()
    if kept < 2 or lost * np.unique(pair.dump[at[:4096]]).size < MARGIN_BITS:
        return ""
    dump, golden = (values(x[at], pair.format) for x in (pair.dump, pair.golden))
    if not (error := float(np.abs(dump / golden - 1).max())) <= 2.0 ** (2 - kept):
        return ""
    return (
        f"All have at most {kept} significant bits and are within {100 * error:.2g}% of the "
        "golden, as the results of an estimate or of a narrower type are."
    )


def _rotation(pair: DumpAndGolden) -> str:
    columns = pair.columns or math.gcd(pair.golden.size, _ROTATION_SAMPLE)
    rows = spread_over(pair.golden.size // columns, max(_ROTATION_SAMPLE // columns, 1))
    dump, golden = (x.reshape(-1, columns)[rows].ravel() for x in (pair.dump, pair.golden))
    return describe_rotation(values(dump, pair.format), values(golden, pair.format), columns)


def _trait(pair: DumpAndGolden, at: Indices) -> str:
    held, fmt = pair.dump[at], pair.format
    if (held == held[0]).all():
        return f"{'It holds' if at.size == 1 else 'All hold'} {code_and_value(int(held[0]), fmt)}."
    is_varied = np.unique(held[:4096]).size >= _TELLING_CODES
    if at[-1] < pair.golden.size:
        if text := _within_ulps(pair, at):
            return text
        if is_varied and np.array_equal(np.sort(held), np.sort(pair.golden[at])):
            return "They are the golden's own values, in an order that is not known here."
    if is_varied:
        known, held = np.sort(pair.golden), np.sort(held)
        if not (known.take(np.searchsorted(known, held), mode="clip") == held).any():
            return "None of their codes occurs in the golden."
    return ""
