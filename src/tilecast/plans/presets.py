"""Other tools' ways to quantize, by name. docs/baselines.md says how each was checked."""

from tilecast._support.arguments import alternatives
from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.formats.blocks import BlockFormat
from tilecast.plans.blocks import ScaleRule
from tilecast.plans.scaling import Preset as Preset
from tilecast.plans.scaling import get_preset as get_preset
from tilecast.plans.scaling import refuse_beside_preset as refuse_beside_preset

_OCP = ScaleRule.FLOOR, Rounding.RNE
BLOCK_PRESETS = {
    # torchao/prototype/mx_formats/{mx_tensor,nvfp4_tensor}.py
    Preset.TORCHAO: {
        **dict.fromkeys(("mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e3m2", "mxfp6_e2m3", "mxfp4"), _OCP),
        "nvfp4": (ScaleRule.NEAREST, Rounding.RNE),
    },
    # compressed_tensors/quantization/utils/mxfp_utils.py
    Preset.COMPRESSED_TENSORS: {
        "mxfp8_e4m3": (ScaleRule.RCEIL, Rounding.RNE),
        "mxfp4": (ScaleRule.EVEN, Rounding.RNE),
    },
    # msmodelslim/ir/api/impl/mx_quantization.py
    Preset.MSMODELSLIM: {
        "mxfp8_e4m3": (ScaleRule.FLOOR, Rounding.RNA),
        "mxfp4": (ScaleRule.EVEN, Rounding.RNA),
    },
}


def block_preset(name: object, fmt: BlockFormat) -> tuple[ScaleRule, Rounding]:
    preset = get_preset(name)
    if fmt.name not in (known := BLOCK_PRESETS[preset]):
        raise ArgumentError(f"the preset {preset} covers {alternatives(known)}, not {fmt}")
    return known[fmt.name]
