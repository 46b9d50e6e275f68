"""The block formats of the tile library's TQUANT.

Source: hw-native-sys/pto-isa, include/pto/npu/a5/TQuant.hpp.
"""

from dataclasses import replace

from tilecast._support.arguments import alternatives
from tilecast.control import Rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.blocks import MXFP4, MXFP8_E4M3
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.plans.ascend.device import Device, get_device
from tilecast.plans.blocks import BlockConversion, MxDialect, ScaleRule

MX_SOURCES = {MXFP8_E4M3: (FP32, BF16, FP16), MXFP4: (BF16, FP16)}
MX_ALGORITHMS = {"ocp": ScaleRule.FLOOR, "nv": ScaleRule.ASCEND}


def blocks_on_device(request: BlockConversion, source: Format, device: object) -> BlockConversion:
    """The request under the rules of the device's TQUANT, or as it is if there is no device."""
    if device is None:
        return request
    fmt, target = request.format, get_device(str(device))
    if target is not Device.ASCEND_950:
        raise ArgumentError(f"the {target} has no block formats")
    if source not in MX_SOURCES.get(fmt, ()):
        offered = " and ".join(f"{to} from {alternatives(x)}" for to, x in MX_SOURCES.items())
        raise ArgumentError(
            f"the {target}'s TQUANT gives {offered}, not {fmt} from {source}; "
            "tilecast.ascend.dynamic_mx_quant takes more types"
        )
    is_usual = (request.block_size, request.rounding) == (fmt.block_size, Rounding.RNE)
    if not is_usual or request.scale_rule not in MX_ALGORITHMS.values():
        raise ArgumentError(
            f"the {target}'s TQUANT has blocks of {fmt.block_size}, rounds to nearest even, and "
            "has the scale rules floor (its OCP) and ascend (its NV)"
        )
    return replace(request, device=MxDialect.PTO)
