"""All the known causes, and finding those of a step by name or by what applies."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from tilecast.array import Array
from tilecast.errors import ArgumentError
from tilecast.golden.causes import (
    arithmetic,
    blocks,
    fields,
    fixpipe,
    lengths,
    operands,
    products,
    quantization,
    results,
    rounding,
    settings,
    sums,
)
from tilecast.golden.causes.cause import Cause, Family, agree, clashing_quirks
from tilecast.golden.causes.rules import parse_rule
from tilecast.program.steps import Program, Step

WITHOUT = "without:"  # before the name of a quirk, this takes back one that was given earlier

# Quirks enclose one another in this order, so the last ones see the value that is finally rounded.
# Of two causes that fit a dump alike, the earlier is reported first. The inputs that `generate`
# finds for float arithmetic depend on the causes that apply to it, and on their order.
ENTRIES: tuple[Cause | Family, ...] = (
    operands.CHANNELS,
    *settings.CAUSES,
    *sums.OPTIONS,
    *results.CAUSES,
    *operands.CAUSES,
    *fields.READING,
    *quantization.OF_PARAMETERS,
    *operands.NARROWED,
    *products.OF_OPERANDS,
    lengths.LENGTHS,
    *fixpipe.CAUSES,
    *quantization.BEFORE_A_HOP,
    *arithmetic.CAUSES,
    *quantization.AFTER_A_HOP,
    *products.OF_SUMS,
    lengths.VECTOR_TAIL,
    *sums.QUIRKS,
    *blocks.CAUSES,
    *rounding.FORMULAS,
    *fields.WRITING,
    *rounding.CLAMPS,
    *rounding.OTHER_MODES,
)
_RANKED = [(n, replace(x, rank=n) if isinstance(x, Cause) else x) for n, x in enumerate(ENTRIES)]
_FITTED = [(rank, x) for rank, x in _RANKED if isinstance(x, Family) and x.fitted]


def _entries_for(step: Step) -> Iterator[tuple[int, Cause | Family]]:
    return ((rank, entry) for rank, entry in _RANKED if isinstance(step, entry.serves))


def known_causes(step: Step, with_fitted: bool = True) -> Iterator[Cause]:
    """The causes of a step of this kind, whether or not they apply to its types and settings."""
    for rank, entry in _entries_for(step):
        if isinstance(entry, Cause):
            yield entry
        elif with_fitted or entry.fitted is None:
            yield from (replace(cause, rank=rank) for cause in entry.members(step))


def causes_for(step: Step) -> list[Cause]:
    """The causes that apply to the step, and that agree with the quirks that it has."""
    return _possible(step, known_causes(step, with_fitted=False))


def fitted_causes(step: Step, dump: Callable[[], Array], rare: bool = False) -> list[Cause]:
    """The causes whose amounts the dump suggests. It is read only if the step has such causes."""
    fitted = (
        replace(cause, rank=rank)
        for rank, entry in _FITTED
        if isinstance(step, entry.serves) and entry.fitted and entry.is_rare == rare
        for cause in entry.fitted(step, dump())
    )
    return _possible(step, fitted)


def _possible(step: Step, causes: Iterable[Cause]) -> list[Cause]:
    return [x for x in causes if x.when(step) and all(agree(x, quirk) for quirk in step.quirks)]


def removals(step: Step) -> list[Cause]:
    """For each quirk of the step, the cause that the kernel does not have it."""

    def removal(quirk: Cause) -> Cause:
        def edit(step: Step) -> Step:
            return step.with_quirks(tuple(x for x in step.quirks if x != quirk))

        text = f"the kernel does not have the quirk {quirk.name}"
        return Cause(WITHOUT + quirk.name, text, "", Step, edit=edit, has_options=True, rank=-2)

    return [removal(quirk) for quirk in step.quirks]


def full_name(step: Step, cause: Cause) -> str:
    """The name as a user writes it, which says the step if a program has several."""
    if cause.name.startswith(WITHOUT):
        return WITHOUT + step.quirk_prefix + cause.name.removeprefix(WITHOUT)
    return step.quirk_prefix + cause.name


def with_quirks(program: Program, names: Iterable[str]) -> Program:
    """The program with the quirks that a user has named."""
    given, kept = program, list[tuple[str, Cause]]()
    for name in (str(name).strip().lower().replace("_", "-") for name in names):
        quirk = _find_quirk(name.removeprefix(WITHOUT), given)
        if name.startswith(WITHOUT):
            if quirk not in kept:
                raise ArgumentError(f"{name} takes back a quirk that was not given before it")
            kept.remove(quirk)
        elif quirk not in kept:
            kept.append(quirk)
    for step_name, cause in kept:
        step = cause.as_quirk(program[step_name])
        if clash := clashing_quirks(step):
            raise ArgumentError(
                f"the quirks {clash[0].name} and {clash[1].name} exclude each other"
            )
        program = program.with_step(step)
    return program


def _find_quirk(name: str, program: Program) -> tuple[str, Cause]:
    """The name of the step that has this quirk, and the quirk."""
    prefix = max(
        (x.quirk_prefix for x in program.steps if name.startswith(x.quirk_prefix)), key=len
    )
    name = name.removeprefix(prefix)
    steps = [program.bound(x.name) for x in program.steps if x.quirk_prefix == prefix]
    for step in steps:
        for rank, entry in _entries_for(step):
            cause = entry.parse(name) if isinstance(entry, Family) and entry.parse else None
            if cause and cause.applies(step):
                return step.name, replace(cause, rank=rank)
        for cause in (x for x in known_causes(step) if x.name == name and x.applies(step)):
            # A change to a parameter, or to the order of a sum, may always be given as a quirk.
            if step.parameters or cause.replaces == "order" or cause.apply(step).quirks:
                return step.name, cause
    quirks = [
        cause.name
        for step in steps
        for cause in known_causes(step)
        if cause.applies(step) and cause.apply(step).quirks
    ]
    family = name.partition("=")[0]
    if amounts := [x.partition("=")[2] for x in quirks if x.startswith(f"{family}=")]:
        shown = amounts if len(amounts) <= 16 else [*amounts[:2], "...", amounts[-1]]
        raise ArgumentError(f"there is no quirk {name[:80]!r}; {family}= takes {', '.join(shown)}")
    if "=" in name:
        last = steps[-1]
        return last.name, parse_rule(name, last, list(known_causes(last, with_fitted=False)))
    names = dict.fromkeys(f"{x.partition('=')[0]}=..." if "=" in x else x for x in quirks)
    raise ArgumentError(
        f"with these types and settings there is no quirk {name[:80]!r}; there are "
        f"{', '.join([*names, 'and rules such as ties=rtz'])}"
    )
