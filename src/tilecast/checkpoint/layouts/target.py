"""Writing for another tool: which of its schemes a recipe means, and whether the layers fit."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilecast._support.arguments import alternatives, choose, get_whole_number
from tilecast.checkpoint.layouts import compressed_tensors, msmodelslim, published, stacks
from tilecast.checkpoint.layouts.families import with_numbers_as
from tilecast.checkpoint.layouts.layers import expert_groups, experts_of, fused_groups
from tilecast.checkpoint.layouts.runtimes import Loader, Runtime
from tilecast.checkpoint.layouts.scheme import Layout, Scheme
from tilecast.checkpoint.quantizing import TensorPlan
from tilecast.checkpoint.selection import first_and_count
from tilecast.checkpoint.store.shards import Checkpoint
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.checkpoint.store.writing import Storage
from tilecast.errors import ArgumentError
from tilecast.formats import FormatLike
from tilecast.formats.blocks import NVFP4, BlockFormat
from tilecast.formats.catalog import S32
from tilecast.plans.recipe import Recipe
from tilecast.plans.scaling import Scaling

TARGETS = {
    "compressed-tensors": compressed_tensors.LAYOUT,
    "msmodelslim": msmodelslim.LAYOUT,
    "gpt-oss": published.GPT_OSS,
}


class Wish(NamedTuple):
    """What the user has asked for."""

    format: FormatLike
    target: str | None  # None for tilecast's own layout
    activation_bits: int | None


def get_wish(format: FormatLike, target: object, activation_bits: int | None) -> Wish:
    """Checks the target's name. A scheme's name as the format stands for all three."""
    choices = {"tilecast": None, **{name: name for name in TARGETS}}
    name = None if target is None else choose(target, choices, "target")
    label, colon, options = str(format).partition(":")
    meanings = [
        Wish(spec + colon + options, each, bits)
        for each, layout in TARGETS.items()
        for known, spec, bits in _scheme_names(layout)
        if known.lower() == label.lower()
    ]
    fitting = [
        meaning._replace(activation_bits=meaning.activation_bits or activation_bits)
        for meaning in meanings
        if name in (None, meaning.target)
        and (activation_bits is None or meaning.activation_bits in (None, activation_bits))
    ]
    if len(fitting) == 1:
        return fitting[0]
    if meanings:
        ways = [
            f"--to {x} --target {each}" + (f" --activation-bits {bits}" if bits else "")
            for x, each, bits in meanings
        ]
        raise ArgumentError(f"{label} is the name of a scheme; write it with {alternatives(ways)}")
    if label.upper() in (scheme.name for scheme in msmodelslim.SCHEMES):
        written = [scheme.name for scheme in msmodelslim.SCHEMES if scheme.written]
        raise ArgumentError(f"tilecast only reads {label}; it writes {alternatives(written)}")
    return Wish(format, name, activation_bits)


def _scheme_names(layout: Layout) -> Iterable[tuple[str, str, int | None]]:
    """Each name, with its format and its width of activations if it fixes one."""
    for scheme in layout.schemes:
        if scheme.written:
            bits, *others = scheme.activation_bits
            yield scheme.name, scheme.format.name.lower(), None if others else bits
    for name, (spec, bits) in layout.nicknames.items():
        yield name, spec, bits


def as_loaded(loader: Loader, chosen: Sequence[Tensor]) -> tuple[Checkpoint, list[Tensor]]:
    """The model and its chosen tensors, with stacks of experts in the form that the loader takes.

    It refuses a choice of only a part of what the loader treats as one layer.
    """
    checkpoint, names = loader.checkpoint, {tensor.name for tensor in chosen}
    tensors = {tensor.name: tensor for tensor in checkpoint.tensors}
    for group in _wholes(loader):
        taken, left = [x for x in group if x in names], [x for x in group if x not in names]
        if taken and left:
            raise ArgumentError(
                f"{loader.runtime} joins {first_and_count(taken)} with {first_and_count(left)} "
                "into one layer, which must be quantized as a whole; choose all of them or none"
            )
    views = {}
    for stack in filter(stacks.is_stack, checkpoint.tensors):
        if stack.name in names and loader.layout is published.GPT_OSS:
            views[stack.name] = [stacks.transposed(stack)]
        elif stack.name in names or "needs_split_experts" in loader.family.traits:
            views[stack.name] = stacks.split(stack, tensors)

    def seen(stored: Sequence[Tensor]) -> list[Tensor]:
        return [view for tensor in stored for view in views.get(tensor.name, [tensor])]

    shards = [replace(shard, tensors=seen(shard.tensors)) for shard in checkpoint.shards]
    return replace(checkpoint, shards=shards), seen(chosen)


def _wholes(loader: Loader) -> list[list[str]]:
    """The groups of weights that must all be quantized, or none of them."""
    names = [tensor.name for tensor in loader.checkpoint.tensors if len(tensor.shape) > 1]
    if loader.layout is published.GPT_OSS:  # it cannot describe a layer of experts as float
        return [list(filter(experts_of, names))]
    fused = [] if loader.runtime is Runtime.TRANSFORMERS else fused_groups(names)
    return [*fused, *expert_groups(names)]


class Target(NamedTuple):
    loader: Loader
    scheme: Scheme
    activation_bits: int

    @property
    def layout(self) -> Layout:
        return self.loader.layout

    def storages(self, jobs: Mapping[str, TensorPlan]) -> dict[str, Storage]:
        """How each tensor is stored. It also changes the jobs to quantize as the scheme needs."""
        self._check_rows(jobs)
        storages = {}
        for name, job in jobs.items():
            storages[name] = storage = self.scheme.storage(name, job.encodings[0])
            job.encodings = [storage.encoding]
            for each in storage.packings.values():
                job.align({each.axis % len(job.tensor.shape): each.per})
        # vLLM keeps only the largest tensor scale of a fused layer. It leaves NVFP4's block scales
        # as they are, which is wrong, and it rounds E4M3 elements a second time.
        scaling = next(iter(storages.values())).encoding.scaling
        if self.scheme.format == NVFP4 or (
            scaling is Scaling.TENSOR and self.loader.runtime is Runtime.VLLM
        ):
            for names in fused_groups(jobs):
                members = [jobs[name] for name in names]
                for job in members:
                    job.fused = members
        return storages

    def _check_rows(self, jobs: Mapping[str, TensorPlan]) -> None:
        misfits = {name for name, job in jobs.items() if job.tensor.shape[-1] % self._step(job)}
        if not misfits:
            return
        job = jobs[min(misfits)]
        # Patterns must match the source, whose stacks may have other names than their matrices.
        modules, patterns = {experts_of(name) or name for name in misfits}, set()
        for group in _wholes(self.loader):
            if not modules.isdisjoint(group) or experts_of(group[0]) in modules:
                modules.update(experts_of(name) or name for name in group)
        for name in (tensor.name for tensor in self.loader.checkpoint.tensors):
            if (module := experts_of(name) or name) in modules:
                patterns.add(with_numbers_as("*", module if name.startswith(module) else name))
        remedies = [" ".join(f"--exclude {pattern!r}" for pattern in sorted(patterns))]
        if all((experts_of(name) or name) in modules for name in jobs):
            remedies = ["a format with a scale for each channel, such as int8"]
        size = math.gcd(self._step(job), *(each.tensor.shape[-1] for each in jobs.values()))
        if job.encodings[0].scaling is Scaling.GROUP and size >= 32:
            remedies.insert(0, f"block_size={size}")
        raise ArgumentError(
            f"{self.scheme.name} for {self.loader.runtime} needs rows whose length is a multiple "
            f"of {self._step(job)}, and {job.tensor.name!r} has {job.tensor.shape[-1]}; use "
            f"{', or '.join(remedies)}"
        )

    def _step(self, job: TensorPlan) -> int:
        packing, [encoding] = self.scheme.fields["elements"].packing, job.encodings
        step = 1 if packing is None or "shape" in self.scheme.fields else packing.per
        if encoding.scaling in (Scaling.GROUP, Scaling.BLOCK) and not self.layout.has_short_groups:
            step = encoding.block_size
        return math.lcm(step, self.loader.row_step(self.scheme, job.tensor))


def find_target(
    loader: Loader, recipe: Recipe, activation_bits: int | None, chosen: Sequence[Tensor]
) -> Target:
    """The scheme for the recipe. By default activations have the first width that can run."""
    offers = _offers(loader.layout, recipe)
    if activation_bits is not None:
        bits = get_whole_number(activation_bits, "activation_bits", 1)
        if bits not in offers:
            raise ArgumentError(
                f"{recipe.format} in {loader.layout.name} has activations of {_either(offers)} "
                f"bits, not {bits}"
            )
        offers = {bits: offers[bits]}
    objections = []
    for bits, scheme in offers.items():
        objection = _misfit(scheme, recipe) or loader.objection(scheme, recipe, bits, chosen)
        if objection is None:
            return Target(loader, scheme, bits)
        objections.append(objection)
        if loader.runtime is Runtime.TRANSFORMERS:
            break  # it runs every width, so narrower activations would not be what was meant
    raise ArgumentError(objections[0])


def _offers(layout: Layout, recipe: Recipe) -> dict[int, Scheme]:
    """The layout's schemes for the format, by their width of activations."""
    fmt, name = recipe.format, layout.name
    written = [scheme for scheme in layout.schemes if scheme.written]
    offers = {bits: x for x in written if x.format == fmt for bits in x.activation_bits}
    if not offers:
        raise ArgumentError(
            f"{name} has no scheme for {fmt} that tilecast writes; use "
            f"{_either(scheme.format for scheme in written)}, or no target"
        )
    if recipe.axis is not None and recipe.axis not in (
        (0, -2) if recipe.scaling is Scaling.CHANNEL else (1, -1)
    ):
        raise ArgumentError(f"{name} has channels along axis 0 and blocks along axis 1")
    if isinstance(fmt, BlockFormat) and recipe.block_size != fmt.block_size:
        raise ArgumentError(f"{fmt} in {name} has blocks of {fmt.block_size}")
    return offers


def _misfit(scheme: Scheme, recipe: Recipe) -> str | None:
    if recipe.scaling not in scheme.written:
        return f"{scheme.name} has the scaling {_either(scheme.written)}, not {recipe.scaling}"
    zero_points = scheme.fields.get("zero_points")
    if recipe.has_zero_points and (zero_points is None or zero_points.dtype != S32):
        return f"{scheme.name} is written without zero points"
    return None


def _either(choices: Iterable[object]) -> str:
    return alternatives(dict.fromkeys(choices))
