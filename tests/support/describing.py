"""Describing families from their models' own structure, for checkpoint/layouts/families.json."""

import json
import re
from collections import Counter, defaultdict

import torch
from safetensors import safe_open
from transformers import PreTrainedModel, conversion_mapping, core_model_loading, pytorch_utils
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

ROLES = ("linear", "spared", "conv1d", "other")
# Deployed models keep output layers and the routers of experts in full precision.
_SPARED = re.compile(
    r"(.*\.)?((\w*head|embed_out|classifier|score|shared_expert_gate)(\.#)?|(gate|router)(\..*)?)"
)
_USUAL_FROM = 4  # a name is usual if that many families have it, nearly all in the same role


def template(name):
    return re.sub(r"(?<![^.])\d+(?![^.])", "#", name)


def observe(model, folder):
    """What transformers makes of each matrix in the folder that the model was saved to."""
    transforms = conversion_mapping.get_model_conversion_mapping(model)
    converters = [x for x in transforms if isinstance(x, core_model_loading.WeightConverter)]
    renamings = [x for x in transforms if x not in converters]
    state, modules = model.state_dict(), dict(model.named_modules(remove_duplicate=False))
    parameters = dict(model.named_parameters(remove_duplicate=False))
    uses = Counter(map(id, parameters.values()))

    def destination(name):
        return core_model_loading.rename_source_key(
            name, renamings, converters, model.base_model_prefix, state
        )

    roles, moves, traits, stored, outside = {}, {}, set(), set(), set()
    language = _language_modules(model)
    for name, shape in _shapes(folder).items():
        if len(shape) != 2 or not name.endswith(".weight"):
            continue
        key, converter = destination(name)
        layer, place = name.removesuffix(".weight"), key.rpartition(".")[0]
        module, role = modules.get(place), "other"
        if converter and re.search(r"experts\.\d+\.", name) and state[key].ndim == 3:
            role = "linear"
            traits.add("merges_experts")
        elif isinstance(module, pytorch_utils.Conv1D):
            role = "conv1d"
        elif isinstance(module, torch.nn.Linear) and not converter and key.endswith(".weight"):
            is_head = module is model.get_output_embeddings()
            if is_head or uses[id(module.weight)] == 1:
                role = "spared" if is_head or _SPARED.fullmatch(template(layer)) else "linear"
            if uses[id(module.weight)] == 1 and not is_head:
                stored.add(place)
            moves[layer] = place
            if role == "linear" and module not in language:
                outside.add(template(layer))
        roles[template(layer)] = role
    for name, module in modules.items():
        if type(module).__name__ == "Llama4TextExperts" in MODULES_TO_PATCH_FOR_QUANTIZATION:
            traits.add("needs_split_experts")
        elif destination(f"{name}.0.gate_proj.weight")[0] == f"{name}.gate_up_proj":
            traits |= {"merges_experts", "takes_split_experts"}
    linears = [name for name, x in modules.items() if isinstance(x, torch.nn.Linear)]
    return {
        "roles": roles,
        "renames": _renames(moves),
        "unstored": sorted({template(x) for x in linears if x not in stored} - {"lm_head"}),
        "encoders": common_parts(outside, {x for x in roles if roles[x] == "linear"} - outside),
        "traits": sorted(traits),
    }


def _language_modules(model):
    """All modules but those for images and sound, and those that join them to the rest."""
    config, everything = model.config, set(model.modules())
    parts = [x for x in everything if isinstance(x, PreTrainedModel) and x.config is not config]
    if texts := [x for x in parts if x.config is getattr(config, "text_config", None)]:
        return {module for text in texts for module in text.modules()}
    senses = [x for x in parts if re.search("Vision|Audio|Image|VQ", type(x.config).__name__)]
    return everything - {module for part in senses for module in part.modules()}


def _shapes(folder):
    with safe_open(folder / "model.safetensors", "pt") as file:
        return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118


def _renames(moves):
    """The beginnings of names that change. For each name the longest that fits applies."""
    rules = {}
    while wrong := [old for old, new in moves.items() if _renamed(old, rules) != new]:
        name = min(wrong, key=lambda x: len(_difference(x, moves[x], 1)[0]))
        candidates = (_difference(name, moves[name], n) for n in range(1, name.count(".") + 2))
        for old, new in [*candidates, (name, moves[name])]:
            if old not in rules and _renamed(name, rules | {old: new}) == moves[name]:
                rules[old] = new
                break
        else:
            raise ValueError(f"no rule renames {name}")
    return dict(sorted(rules.items()))


def _difference(old, new, least):
    """The two names without their common ending, and with # for the numbers that they share."""
    old, new = old.split("."), new.split(".")
    while len(old) > least and len(new) > 1 and old[-1] == new[-1]:
        del old[-1], new[-1]
    numbers = [[n for n, word in enumerate(words) if word.isdigit()] for words in (old, new)]
    for i, j in zip(*numbers, strict=False):
        if old[i] != new[j] or (i == len(old) - 1 and len(numbers[0]) != len(numbers[1])):
            break
        old[i] = new[j] = "#"
    return ".".join(old), ".".join(new)


def _renamed(name, rules):
    for old in sorted(rules, key=lambda x: (-x.count("."), x.count("#"))):
        if match := re.match(re.escape(old).replace(r"\#", r"(\d+)") + r"(?![^.])", name):
            return rules[old].replace("#", "{}").format(*match.groups()) + name[match.end() :]
    return name


def describe(observed):
    """The text of families.json. Families that are alike share an entry."""
    votes = defaultdict(Counter)
    for facts in observed.values():
        for ending, role in {(_endings(x)[0], role) for x, role in facts["roles"].items()}:
            votes[ending][role] += 1
    usual = {}
    for ending, count in votes.items():
        [(role, most)] = count.most_common(1)
        if most >= _USUAL_FROM and (most >= 0.9 * count.total() or not count["linear"]):
            usual[ending] = role
    alike = defaultdict(list)
    for family, facts in sorted(observed.items()):
        entry = _by_role(_exceptions(facts["roles"], usual))
        entry |= {
            key: " ".join(facts[key])
            for key in ("unstored", "encoders", "traits", "misreads")
            if facts.get(key)
        }
        entry |= {key: facts[key] for key in ("renames", "fails") if facts.get(key)}
        alike[json.dumps(entry)].append(family)
    entries = [{"families": " ".join(names), **json.loads(x)} for x, names in alike.items()]
    return json.dumps({"usual": _by_role(usual), "particular": entries}, indent=1) + "\n"


def _endings(name):
    """From the shortest to the whole name. A bare number is not an ending."""
    words = name.split(".")
    return [x for n in reversed(range(len(words))) if (x := ".".join(words[n:])) != "#"]


def _exceptions(roles, usual):
    """The shortest endings that, with the usual ones, give every layer its role."""
    found = {}
    for name in sorted(roles, key=len):
        known = usual | found
        if next((known[x] for x in reversed(_endings(name)) if x in known), None) != roles[name]:
            clear = (
                ending
                for ending in _endings(name)
                if len({role for x, role in roles.items() if ending in _endings(x)}) == 1
            )
            found[next(clear, name)] = roles[name]
    return found


def common_parts(chosen, others):
    """A few parts of names, such that each chosen name has one and no other name has any."""
    parts, left = [], set(chosen)
    while left:
        runs = {
            ".".join(words[start:stop])
            for words in (name.split(".") for name in left)
            for start in range(len(words))
            for stop in range(start + 1, len(words) + 1)
        }
        own = [run for run in sorted(runs - {"#"}) if not _having(run, others)]
        best = max(own, key=lambda x: (len(_having(x, left)), -x.count("."), len(x)))
        parts.append(best)
        left -= _having(best, left)
    return sorted(parts)


def _having(part, names):
    return {name for name in names if f".{part}." in f".{name}."}


def _by_role(roles):
    names = {role: sorted(x for x in roles if roles[x] == role) for role in ROLES}
    return {role: " ".join(found) for role, found in names.items() if found}
