"""What each matrix of a model is to a runtime, which neither its name nor its shape can tell.

families.json describes the families of transformers. `make families` builds a tiny model of each,
derives the description from its modules, and proves it by loading converted models. In that file,
# stands for a number, and a list of names is one string.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from typing import Any

from tilecast._support.floors import StrEnum
from tilecast.checkpoint.selection import Patterns, choose_names, get_patterns
from tilecast.checkpoint.store.shards import Checkpoint
from tilecast.checkpoint.store.tensors import Tensor
from tilecast.errors import ArgumentError

HEAD = "lm_head"
_TOWER = "_vision_model"  # follows the family in the model_type of a vision tower
# The ways to store a quantized layer's elements. Much of transformers expects them as floats.
STORAGES = {
    "floats": "FP8 weights",
    "integers": "int8 weights with 8-bit activations",
    "packed": "packed weights",
    "mxfp4": "MXFP4 weights",  # packed too, but their scales are not floats
}


class Role(StrEnum):
    LINEAR = "linear"
    SPARED = "spared"  # a linear layer that deployed models keep in float: a head or a router
    CONV1D = "conv1d"  # GPT-2's kind of layer, whose matrix is inputs x outputs
    OTHER = "other"  # an embedding, or a matrix that the loader ties, splits or uses directly
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Family:
    name: str | None  # the model_type of config.json
    roles: Mapping[str, Role]  # by the ending of a layer's name; the longest that fits applies
    # How transformers changes the beginning of a layer's name when it loads the layer.
    renames: Mapping[str, str] = field(default_factory=dict)
    # Linear layers of the loaded model that may be in no file, such as a tied head.
    unstored: Sequence[str] = ()
    # Parts of the names of layers outside the language model, such as "vision_tower".
    encoders: Sequence[str] = ()
    # merges_experts: transformers dequantizes the matrices of experts as it stacks them.
    # fails_to_merge: it stops with an error when it stacks them in any quantized model.
    # drops_experts: where it cannot stack them, it goes on with random experts.
    # fails_to_unpack: it stops on packed weights even if it is told to dequantize them on loading.
    # takes_split_experts: it loads one matrix for each expert, also if the source had a stack.
    # needs_split_experts: it loads nothing else once a model is quantized.
    traits: frozenset[str] = frozenset()
    # For each of STORAGES, parts of the names of layers on which transformers stops with an error.
    fails: Mapping[str, Sequence[str]] = field(default_factory=dict)
    misreads: Sequence[str] = ()  # likewise, of layers that it would compute wrongly
    stated: frozenset[str] = frozenset()  # the tensors that the user has declared linear

    def role_of(self, tensor: Tensor) -> Role:
        if not is_layer(tensor):
            return Role.OTHER
        layer = with_numbers_as("#", tensor.name.removesuffix(".weight"))
        role = next((self.roles[x] for x in endings(layer) if x in self.roles), Role.UNKNOWN)
        return Role.LINEAR if role is Role.UNKNOWN and tensor.name in self.stated else role

    def module_name(self, layer: str) -> str:
        """What transformers calls a layer of the files."""
        for old in sorted(self.renames, key=lambda x: (-x.count("."), x.count("#"))):
            if match := re.match(as_regex(old) + r"(?![^.])", layer):
                start = self.renames[old].replace("#", "{}").format(*match.groups())
                return start + layer[match.end() :]
        return layer

    def possible_names(self, layer: str) -> set[str]:
        """What transformers may call the layer, if the files are not like the described ones.

        A model with a head has one more word at the beginning of its names than a base model has.
        Files from transformers 4 also have a word in their vision towers that it now drops.
        """
        first, _, rest = layer.partition(".")
        bases = {old.partition(".")[0] for old in self.renames}
        names = {layer, self.module_name(layer), f"{first}.{self.module_name(rest)}"}
        names |= {self.module_name(f"{base}.{layer}").partition(".")[2] for base in bases}
        return names | {name.replace("_tower.vision_model.", "_tower.") for name in names}


def family_of(checkpoint: Checkpoint, linear: Patterns = ()) -> Family:
    """The model's family. `linear` has patterns for linear layers that its description lacks."""
    usual, known = _descriptions()
    name, *parts = model_types(checkpoint.config or {})
    layers = [tensor.name for tensor in checkpoint.tensors if is_layer(tensor)]
    stated = frozenset[str]()
    if patterns := get_patterns(linear, "linear"):
        stated = frozenset(choose_names(layers, patterns, (), "matrix") if layers else ())
    if name in known:
        # A model of images and text can have any language model and any vision tower.
        towers = [x.removesuffix(_TOWER) for x in parts if x and x.endswith(_TOWER)]
        members = [_as_tower(known[x], known[name]) for x in towers if x in known]
        members += [known[x] for x in (*parts, name) if x in known]
        return replace(
            known[name],
            roles=usual | {x: role for each in members for x, role in each.roles.items()},
            traits=frozenset(trait for each in members for trait in each.traits),
            fails={x: [y for each in members for y in each.fails.get(x, ())] for x in STORAGES},
            misreads=[part for each in members for part in each.misreads],
            stated=stated,
        )
    # No runtime loads a folder that names no model_type, so none can misread it.
    if name is None and not patterns:
        stated = frozenset(layers)
    roles = {ending: role for ending, role in usual.items() if role is not Role.LINEAR}
    family = Family(name, roles, traits=frozenset({"merges_experts"}), stated=stated)
    unknown = [x.name for x in checkpoint.tensors if family.role_of(x) is Role.UNKNOWN]
    if unknown and not stated:
        kinds = dict.fromkeys(with_numbers_as("*", x.removesuffix(".weight")) for x in unknown)
        raise ArgumentError(
            f"tilecast does not know the family {name!r}, and so cannot tell its linear layers "
            "from its embeddings and routers. State the linear layers with --linear PATTERN "
            f"(linear= in Python), choosing among {', '.join(map(repr, kinds))}"
        )
    return family


def _as_tower(tower: Family, whole: Family) -> Family:
    """Its faults concern only the layers outside the language model."""
    fails = {
        storage: [f"{encoder}+{part}" for encoder in whole.encoders for part in parts]
        for storage, parts in tower.fails.items()
    }
    return replace(tower, fails=fails)


def is_layer(tensor: Tensor) -> bool:
    return len(tensor.shape) == 2 and tensor.name.endswith(".weight")


def with_numbers_as(sign: str, name: str) -> str:
    """Such as "layers.*.mlp" for "layers.7.mlp"."""
    return ".".join(sign if word.isdecimal() else word for word in name.split("."))


def has_part(name: str, parts: Sequence[str]) -> bool:
    """A part such as "a+b" asks for both words, wherever they stand."""
    dotted = f".{with_numbers_as('#', name)}."
    return any(all(f".{x}." in dotted for x in part.split("+")) for part in parts)


def as_regex(name: str) -> str:
    return re.escape(name).replace(r"\#", r"(\d+)")


def endings(name: str) -> list[str]:
    """Such as "a.b.c", "b.c" and "c"."""
    words = name.split(".")
    return [".".join(words[start:]) for start in range(len(words))]


def model_types(config: Mapping[str, Any]) -> Iterator[str | None]:
    """That of the model, and then those of its parts."""
    name = config.get("model_type")
    yield name if isinstance(name, str) else None
    for part in config.values():
        if isinstance(part, dict):
            yield from model_types(part)


@cache
def _descriptions() -> tuple[dict[str, Role], dict[str | None, Family]]:
    """The roles that nearly all families agree on, and what is particular to each family."""

    def roles_in(entry: Mapping[str, Any]) -> dict[str, Role]:
        return {ending: role for role in Role for ending in entry.get(role, "").split()}

    def fails_in(entry: Mapping[str, Any]) -> dict[str, list[str]]:
        fails = {storage: parts.split() for storage, parts in entry.get("fails", {}).items()}
        return {"mxfp4": fails.get("packed", [])} | fails

    data = json.loads(files(__package__).joinpath("families.json").read_bytes())
    return roles_in(data["usual"]), {
        name: Family(
            name,
            roles_in(entry),
            entry.get("renames", {}),
            entry.get("unstored", "").split(),
            entry.get("encoders", "").split(),
            frozenset(entry.get("traits", "").split()),
            fails_in(entry),
            entry.get("misreads", "").split(),
        )
        for entry in data["particular"]
        for name in entry["families"].split()
    }
