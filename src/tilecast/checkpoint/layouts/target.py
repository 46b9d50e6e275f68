"""Writing for another tool: which of its schemes a recipe means, and whether the layers fit."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tilecast._support.arguments import alternatives, choose, get_whole_number
from tilecast.checkpoint.layouts.layers import (
    TRANSPOSED_MODELS,
    expert_groups,
    fused_groups,
    is_linear,
)
from tilecast.checkpoint.layouts.opening import LAYOUTS
from tilecast.checkpoint.layouts.scheme import Layout, Scheme
from tilecast.checkpoint.quantizing import TensorPlan
from tilecast.checkpoint.selection import first_and_count
from tilecast.checkpoint.store.shards import Checkpoint
from tilecast.checkpoint.store.writing import Storage
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.blocks import NVFP4, BlockFormat
from tilecast.formats.catalog import S32
from tilecast.plans.recipe import Options, Recipe
from tilecast.plans.scaling import Scaling

TARGETS = {name: layout for name, layout in LAYOUTS.items() if layout.schemes}


def get_layout(target: object) -> Layout | None:
    """The layout of that name, or None for tilecast's own."""
    choices: dict[str, Layout | None] = {"tilecast": None, **TARGETS}
    return None if target is None else choose(target, choices, "target")


def usual_for_target(layout: Layout, dtype: Format) -> Callable[[Format | BlockFormat], Options]:
    """The target's default scalings. Scales get the model's type, as loaders round them to it."""
    usual: dict[Format | BlockFormat, Options] = {
        scheme.format: {"scaling": scheme.written[0], "scale_format": dtype}
        for scheme in reversed(layout.schemes)
        if scheme.written and not isinstance(scheme.format, BlockFormat)
    }
    return lambda fmt: usual.get(fmt, {})


class Target(NamedTuple):
    layout: Layout
    scheme: Scheme
    activation_bits: int

    def storages(
        self, checkpoint: Checkpoint, jobs: Mapping[str, TensorPlan]
    ) -> dict[str, Storage]:
        """How each tensor is stored. It also changes the jobs to quantize as the scheme needs."""
        model_type = (checkpoint.config or {}).get("model_type")
        if model_type in TRANSPOSED_MODELS:
            raise ArgumentError(
                f"{self.layout.name} holds linear layers, and those of {model_type} are Conv1D"
            )
        storages = {name: self._storage(job) for name, job in jobs.items()}
        if self.scheme.format == NVFP4 and any(".experts." in name for name in jobs):
            warnings.warn(  # integrations/compressed_tensors.py
                "transformers 5.27 loads NVFP4 experts without their tensor scales, and then "
                "computes wrongly; for it, choose another format",
                stacklevel=1,
            )
        linears = [tensor.name for tensor in checkpoint.tensors if is_linear(tensor)]
        for names in (*fused_groups(linears), *expert_groups(linears)):
            taken, left = [x for x in names if x in jobs], [x for x in names if x not in jobs]
            if taken and left:
                raise ArgumentError(
                    f"runtimes join {first_and_count(taken)} with {first_and_count(left)} into "
                    "one layer, which must be quantized as a whole; choose all of them or none"
                )
        if self.scheme.format == NVFP4:
            # vLLM keeps one tensor scale for a fused layer, and leaves the block scales alone.
            for names in fused_groups(jobs):
                members = [jobs[name] for name in names]
                for job in members:
                    job.fused = members
        return storages

    def _storage(self, job: TensorPlan) -> Storage:
        tensor, [encoding] = job.tensor, job.encodings
        if not is_linear(tensor):
            raise ArgumentError(
                f"{self.layout.name} holds linear layers, and {tensor.name!r} is not one"
            )
        packing, length = self.scheme.fields["elements"].packing, tensor.shape[1]
        step = 1 if packing is None or "shape" in self.scheme.fields else packing.per
        if encoding.scaling in (Scaling.GROUP, Scaling.BLOCK) and not self.layout.has_short_groups:
            step = encoding.block_size
        if length % step:
            advice = ", or choose another block_size" if encoding.scaling is Scaling.GROUP else ""
            raise ArgumentError(
                f"{self.scheme.name} needs rows whose length is a multiple of {step}, and "
                f"{tensor.name!r} has {length}; exclude it{advice}"
            )
        storage = self.scheme.storage(tensor.name, encoding)
        job.encodings = [storage.encoding]
        for each in storage.packings.values():
            job.align({each.axis % 2: each.per})
        return storage


def find_target(layout: Layout, recipe: Recipe, activation_bits: int | None) -> Target:
    fmt, name = recipe.format, layout.name
    written = [scheme for scheme in layout.schemes if scheme.written]
    schemes = [scheme for scheme in written if scheme.format == fmt]
    if not schemes:
        raise ArgumentError(
            f"{name} has no scheme for {fmt} that tilecast writes; use "
            f"{_either([scheme.format for scheme in written])}, or no target"
        )
    offered = [bits for scheme in schemes for bits in scheme.activation_bits]
    bits = (
        offered[0]
        if activation_bits is None
        else get_whole_number(activation_bits, "activation_bits", 1)
    )
    if bits not in offered:
        raise ArgumentError(
            f"{fmt} in {name} has activations of {_either(offered)} bits, not {bits}"
        )
    [scheme] = [scheme for scheme in schemes if bits in scheme.activation_bits]
    if recipe.scaling not in scheme.written:
        raise ArgumentError(
            f"{scheme.name} has the scaling {_either(scheme.written)}, not {recipe.scaling}"
        )
    zero_points = scheme.fields.get("zero_points")
    if recipe.has_zero_points and (zero_points is None or zero_points.dtype != S32):
        raise ArgumentError(f"{scheme.name} is written without zero points")
    if recipe.axis is not None and recipe.axis not in (
        (0, -2) if recipe.scaling is Scaling.CHANNEL else (1, -1)
    ):
        raise ArgumentError(f"{name} has channels along axis 0 and blocks along axis 1")
    if isinstance(fmt, BlockFormat) and recipe.block_size != fmt.block_size:
        raise ArgumentError(f"{fmt} in {name} has blocks of {fmt.block_size}")
    return Target(layout, scheme, bits)


def _either(choices: Sequence[object]) -> str:
    return alternatives(dict.fromkeys(choices))
