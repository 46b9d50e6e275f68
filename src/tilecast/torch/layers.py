"""Modules that quantize, and putting them into a model's linear layers."""

import warnings
from collections.abc import Iterator
from typing import Any

from tilecast.checkpoint.selection import Patterns, get_patterns, matches
from tilecast.control import SpecialRounding, parse_rounding
from tilecast.engine.torch_executor import Tensor, torch
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import FormatLike
from tilecast.torch.options import with_spec
from tilecast.torch.quantize import fake_quantize

nn = torch.nn

# In inference these read their layers' weights and never call them, unless this attribute is off.
_FUSED_PATHS = {
    nn.TransformerEncoderLayer: "activation_relu_or_gelu",
    nn.TransformerEncoder: "use_nested_tensor",
}


class FakeQuantize(nn.Module):  # type: ignore[name-defined, misc]
    """`fake_quantize` with these options, as a module. It has no parameters and no state.

    For stochastic rounding without a `seed`, each call draws one from torch's generator.
    """

    def __init__(self, format: FormatLike, **options: Any) -> None:
        super().__init__()
        self._format, self._options = format, options
        given = with_spec(options | {"format": format})
        is_stochastic = parse_rounding(given.get("rounding")) is SpecialRounding.STOCHASTIC
        self._draws_seeds = is_stochastic and given.get("seed") is None
        # So that bad options are refused here, and not in the middle of a run.
        self.forward(torch.empty((0,) * 8, dtype=torch.float32, device="meta"))

    def forward(self, x: Any) -> Any:
        options = self._options
        if self._draws_seeds:
            options = {**options, "seed": torch.randint((1 << 63) - 1, (), device=x.device)}
        return fake_quantize(x, self._format, **options)

    def extra_repr(self) -> str:
        return ", ".join([str(self._format), *(f"{x}={y}" for x, y in self._options.items())])


class FakeQuantizedLinear(nn.Linear):  # type: ignore[name-defined, misc]
    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight_quantizer(self.weight)
        return nn.functional.linear(self.input_quantizer(input), weight, self.bias)


def quantize_linears(
    model: Any,
    weights: Any,
    activations: Any = None,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
) -> list[str]:
    """Makes a model's `nn.Linear` layers quantize in each call, and returns their names.

    The model is changed in place. Its parameters, their names and their ties stay as they are.

    Args:
        weights, activations: A format, a `FakeQuantize`, or None to leave those values alone.
            A later call replaces both, and None for both gives the plain layers back.
        include, exclude: Patterns such as "*.mlp.*", for a layer's name or that of its weight.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    quantizers = {"weight_quantizer": _module(weights), "input_quantizer": _module(activations)}
    layers = _select(model, get_patterns(include, "include"), get_patterns(exclude, "exclude"))
    for layer in layers.values():
        if type(layer) is FakeQuantizedLinear:
            del layer.weight_quantizer, layer.input_quantizer
            layer.__class__ = nn.Linear
        if weights is not None or activations is not None:
            layer.__class__ = FakeQuantizedLinear
            for name, quantizer in quantizers.items():
                layer.add_module(name, quantizer)
    _leave_fused_paths(model)
    return list(layers)


def _leave_fused_paths(model: Any) -> None:
    for owner in model.modules():
        for kind, switch in _FUSED_PATHS.items():
            if isinstance(owner, kind) and FakeQuantizedLinear in map(type, owner.modules()):
                setattr(owner, switch, False)


def _module(quantizer: Any) -> Any:
    if quantizer is None:
        return nn.Identity()
    return quantizer if isinstance(quantizer, nn.Module) else FakeQuantize(quantizer)


def _select(model: Any, wanted: list[str], unwanted: list[str]) -> dict[str, Any]:
    linears = {name: x for name, x in model.named_modules() if isinstance(x, nn.Linear)}
    if not linears:
        raise ArgumentError(f"the model, a {type(model).__name__}, has no torch.nn.Linear layer")

    def matching(patterns: list[str]) -> Iterator[str]:
        return (x for x in linears if matches(x, patterns) or matches(f"{x}.weight", patterns))

    for pattern in (*wanted, *unwanted):
        if not list(matching([pattern])):
            problem = (
                f"no linear layer matches {pattern!r}; a pattern covers the whole name, with * "
                f"for any text, and the first name is {next(iter(linears))!r}"
            )
            if pattern in wanted:
                raise ArgumentError(problem)
            warnings.warn(problem, stacklevel=3)
    excluded = set(matching(unwanted))
    names = [name for name in matching(wanted or ["*"]) if name not in excluded]
    if others := [name for name in names if not _is_plain(linears[name])]:
        warnings.warn(
            f"{len(others)} linear layers stay unquantized, such as {others[0]!r}, since they or "
            "their owner compute in a way of their own; exclude them, or call fake_quantize there",
            stacklevel=3,
        )
    if len(others) == len(names):
        raise ArgumentError("no linear layer is left to quantize")
    return {name: linears[name] for name in names if name not in others}


def _is_plain(layer: Any) -> bool:
    """`nn.MultiheadAttention` never calls its `out_proj`, which is of a subclass."""
    return type(layer) in (nn.Linear, FakeQuantizedLinear) and "forward" not in vars(layer)
