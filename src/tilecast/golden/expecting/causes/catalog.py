"""All kinds of edit, and reading the quirks that a user names."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.golden.expecting.causes import arithmetic, reads, sums
from tilecast.golden.expecting.causes.edit import Account, Edit, Region, Scope, edited
from tilecast.golden.expecting.causes.sites import Sites
from tilecast.golden.expecting.causes.values import Baseline
from tilecast.ops.convert import convert
from tilecast.program.recorded.capture import Output, Recording
from tilecast.program.recorded.estimate import Values
from tilecast.program.recorded.freedoms import with_freedoms
from tilecast.program.recorded.origins import find_origins, plain_moves
from tilecast.program.recorded.record import Record

# Of two causes that fit a dump alike, the earlier is reported first.
KINDS = {kind.name: kind for kind in (*arithmetic.KINDS, *sums.KINDS, *reads.KINDS)}
_LARGEST_AMOUNT = 10**9


@dataclass(frozen=True, eq=False, kw_only=True)
class EditedRecording(Recording):
    plain: Recording
    account: Account


def with_quirks(recording: Recording, quirks: Iterable[str]) -> Recording:
    if not quirks:
        return recording
    quirks = quirks if isinstance(quirks, Iterable) and not isinstance(quirks, str) else [quirks]
    sites = Sites(recording.record)
    return with_edits(recording, tuple(dict.fromkeys(_parse(x, recording, sites) for x in quirks)))


@np.errstate(all="ignore")
def with_edits(plain: Recording, account: Account) -> EditedRecording:
    groups = plain.returned, plain.written, plain.unwritten
    record = edited(plain.record, account)
    needed = [x.step for group in groups for x in group.values()]
    needed += [x.name for x in record.steps if x.operation == "escape"]
    record = with_freedoms(Record(tuple(record.leading_to(needed))))
    returned, written = ({n: _copies(record, x) for n, x in group.items()} for group in groups[:2])
    return EditedRecording(
        record, returned, written, plain.unwritten, True, plain=plain, account=account
    )


def _copies(record: Record, output: Output) -> Output:
    """An element that is only copied is judged by the golden's own result, so that is edited."""
    origins = find_origins(record, plain_moves(record), output.step, output.initial)
    is_copied = np.ones(output.own.size, bool)
    is_copied[origins.computed] = is_copied[origins.untouched] = is_copied[origins.unset] = False
    if not is_copied.any():
        return output
    values: Values = Baseline(record, [output.step], {}).values[output.step]
    new = convert(values.view(np.uint8) if values.dtype == bool else values, output.own.format)
    codes = np.where(is_copied.reshape(values.shape), new.codes, output.own.codes)
    return output._replace(own=Array(codes, output.own.format))


def _parse(text: str, recording: Recording, sites: Sites) -> Edit:
    if not isinstance(text, str):
        raise ArgumentTypeError(
            f"a quirk is a string, such as one of a cause's options, not {type(text).__name__}"
        )
    what, _, where = text.strip().partition("@")
    (name, _, amount), *options = (x.partition("=") for x in what.lower().split(","))
    if name not in KINDS:
        known = difflib.get_close_matches(name, KINDS) or KINDS
        raise ArgumentError(f"there is no quirk {name[:80]!r}; there are {', '.join(known)}")
    kind = KINDS[name]
    edit = Edit(kind, sites.find(where) or sites.everywhere._replace(steps=()))
    if bool(amount) != bool(kind.amounts or kind.neutral):
        raise ArgumentError(f"the quirk {name} takes {'no' if amount else 'an'} amount: {text!r}")
    if amount:
        edit = edit.with_amount(_amount(amount, edit))
    for key, _, value in options:
        if key == "in":
            edit = replace(edit, region=_region(value))
        elif value in kind.options.get(key, ()):
            edit = edit.with_option(key, value)
        else:
            known = [f"{key}={x}" for key, values in kind.options.items() for x in values]
            listed = ", ".join([*known, "in=REGION"])
            raise ArgumentError(f"the quirk {name} has no option {key}={value}; it has {listed}")
    is_for_operands = edit.site.operand is None or kind.scope is Scope.VALUE
    if not (is_for_operands and any(edit.targets(recording.record))):
        fitting = (x for x in sites.places if any(replace(edit, site=x).targets(recording.record)))
        listed = ", ".join(f"@{x.text}" for x in fitting if "#" not in x.text) or "no step"
        raise ArgumentError(
            f"the quirk {text!r} does not apply there; in this golden, it applies at {listed}"
        )
    return edit


def _amount(text: str, edit: Edit) -> float:
    kind = edit.kind
    try:
        amount = float(text) if kind.neutral else int(text)
    except ValueError:
        amount = math.nan
    is_in_range = math.isfinite(amount) if kind.neutral else abs(amount) < _LARGEST_AMOUNT
    if not (is_in_range and kind.least <= amount <= kind.most):
        what = "a number" if kind.neutral else "a whole number"
        least = f" from {kind.least}" if kind.least > -math.inf else ""
        most = f" to {kind.most}" if kind.most < math.inf else ""
        raise ArgumentError(f"the quirk {kind.name} takes {what}{least}{most}, not {text[:80]!r}")
    return amount


def _region(text: str) -> Region:
    sides = [x.partition(":") for x in text.split("x")]
    if not all(x.isdecimal() and y.isdecimal() and int(x) < int(y) for x, _, y in sides):
        raise ArgumentError(f"a region has a range for each axis, as in=0:16x32:64, not {text!r}")
    return tuple((int(low), int(high)) for low, _, high in sides)
