"""The recipes that could have made a stored tensor."""

import contextlib
from collections.abc import Iterable
from itertools import product

from tilecast.checkpoint.comparing.pairs import Pair
from tilecast.checkpoint.comparing.trials import encoding_of
from tilecast.control import Rounding, SpecialRounding
from tilecast.errors import Error
from tilecast.formats import Format
from tilecast.formats.blocks import BlockFormat
from tilecast.formats.catalog import FP32, S4X2, S8
from tilecast.plans.blocks import SCALE_RULES
from tilecast.plans.recipe import OPTIONS_OF, Options, Recipe, make_recipe
from tilecast.plans.scaling import SCALE_FORMATS, Preset, Scaling

Candidate = tuple[Format | BlockFormat, Options]


class Candidates:
    def __init__(self, pair: Pair) -> None:
        self._pair, self._stored = pair, encoding_of(pair.tensor)
        fmt, is_foreign = self._stored.format, pair.tensor.scheme is not None
        # Some layouts give int4 a byte, and some always have zero points.
        formats = [fmt, *[S4X2] * (fmt == S8 and is_foreign)]
        shifts: list[Options] = [{}, *[{"zero_point": True}] * bool(self._stored.zero_format)]
        self._forms = list(product(formats, shifts))

    def scale_rules(self, scale_to: float | None = None) -> list[Recipe]:
        """Each with its usual rounding. The presets come last."""
        stored = self._stored
        rules: list[Options] = [{}, {"saturate": True}]
        if isinstance(stored.format, BlockFormat):
            rules = [{"scale_rule": rule} for rule in SCALE_RULES[stored.format.family]]
        elif stored.scaling is not Scaling.NONE:
            own = encoding_of(self._pair.reference).value_format
            held = [FP32, own] if stored.scale_format == FP32 else [stored.scale_format]
            limit = {} if scale_to is None else {"scale_to": scale_to}
            rules = [{"scale_format": fmt, **limit} for fmt in held if fmt in SCALE_FORMATS]
        if stored.scaling is not Scaling.NONE and scale_to is None:
            rules += [{"preset": preset} for preset in Preset]
        return self._recipes((fmt, {**x, **rule}) for rule in rules for fmt, x in self._forms)

    def roundings(self, recipes: Iterable[Recipe]) -> list[Recipe]:
        """Those in every mode, and what the file says of itself, which alone can know a seed."""
        candidates: list[Candidate] = []
        for recipe in recipes:
            modes = [] if recipe.preset else [*Rounding, SpecialRounding.HYBRID]
            candidates += [(recipe.format, {**recipe.given, "rounding": x.value}) for x in modes]
            candidates += [(recipe.format, recipe.given)] * bool(recipe.preset)
        if isinstance(told := (self._pair.tensor.record or {}).get("made_with"), dict):
            candidates.append((self._stored.format, told))
        return self._recipes(candidates)

    def _recipes(self, candidates: Iterable[Candidate]) -> list[Recipe]:
        stored, recipes = self._stored, dict[str, Recipe]()
        axis = stored.axis if stored.scaling is Scaling.CHANNEL else stored.axis - len(stored.shape)
        for fmt, options in candidates:
            given = {**options, "axis": axis, "block_size": stored.block_size}
            given = {name: given[name] for name in OPTIONS_OF[stored.scaling] if name in given}
            with contextlib.suppress(Error):  # not every format has every rule, preset and mode
                recipe = make_recipe(fmt, stored.scaling, given)
                recipes.setdefault(recipe.label, recipe)
        return list(recipes.values())
