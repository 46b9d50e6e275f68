import numpy as np
import pytest

import tilecast as tc

# For a block that starts with 3 and -1: its size, the scale's type and code, and the elements'.
# An MX scale is 2**(1 - emax), by OCP MX 6.3. NVFP4 gives the largest block 448, and HiF4 the E6M2
# value nearest to 3/7, which is 1.75 / 4.
WORKED = {
    "mxfp8_e4m3": (32, "E8M0", 120, "E4M3", [0x7C, 0xF0]),
    "mxfp8_e5m2": (32, "E8M0", 113, "E5M2", [0x7A, 0xF4]),
    "mxfp6_e3m2": (32, "E8M0", 124, "E3M2", [0x1E, 0x38]),
    "mxfp6_e2m3": (32, "E8M0", 126, "E2M3", [0x1C, 0x30]),
    "mxfp4": (32, "E8M0", 126, "E2M1X2", [0x7, 0xC]),
    "mxfp4_e1m2": (32, "E8M0", 128, "E1M2X2", [0x6, 0xA]),
    "mxint8": (32, "E8M0", 128, "S8", [0x60, 0xE0]),
    "nvfp4": (16, "E4M3", 0x7E, "E2M1X2", [0x7, 0xC]),
    "hif4": (64, "E6M2", 0xBB, "HiF4X2", [0x7, 0xA]),
}
# The scales of one-element blocks, by each rule of a family. Its default comes first.
RULES = {
    "mxfp4": (
        [4, 4.5, 6.5, 7.5],
        {
            "floor": [1, 1, 1, 1],
            "ceil": [1, 2, 2, 2],
            "even": [1, 1, 1, 2],
            "rceil": [1, 1, 2, 2],
            "ascend": [1, 1, 2, 2],
        },
    ),
    "nvfp4": ([2688, 6.1], {"nearest": [448, 1], "ceil": [448, 1.125]}),
}
EVERY_RULE = ("floor", "ceil", "even", "rceil", "ascend", "nearest", "reference", "pto")


def test_each_block_format_by_a_worked_value():
    assert [fmt.name for fmt in tc.BLOCK_FORMATS] == list(WORKED)
    x = tc.asarray(np.float32([3, -1, *[0] * 126]))
    for name, (size, scale_type, scale, element_type, elements) in WORKED.items():
        blocks = tc.block_quantize(x, name)
        assert (blocks.block_size, blocks.scales.size) == (size, 128 // size)
        assert (blocks.scales.format.name, blocks.scales.codes[0]) == (scale_type, scale)
        assert blocks.elements.format.name == element_type
        assert blocks.elements.codes[:2].tolist() == elements
        values = blocks.dequantize().tolist()[:2]
        assert values == ([3.0625, -0.875] if name == "hif4" else pytest.approx([3, -1], rel=1e-6))
        more = {"tensor_scale_code": int(blocks.tensor_scale.codes)} if name == "nvfp4" else {}
        exact = tc.exact.block_quantize(x.codes[:size].tolist(), "fp32", name, **more)
        assert (exact.scale, [result.code for result in exact.elements[:2]]) == (scale, elements)
        doublings = 2 * (name == "hif4")
        back = tc.exact.block_dequantize(elements[0], scale, name, doublings=doublings, **more)
        assert back.code == blocks.dequantize().codes[0]


def test_hif4s_bits_double_eight_and_four_elements():
    x = np.zeros(64, np.float32)
    x[[8, 20]] = 7, 3
    blocks = tc.block_quantize(x, "hif4")
    assert (blocks.parts["micro8"].item(), blocks.parts["micro4"].item()) == (0b10, 0b100100)
    assert blocks.dequantize().tolist() == x.tolist()


def test_each_scale_rule_by_worked_values():
    for name, (x, scales) in RULES.items():
        for rule in (None, *EVERY_RULE):
            if rule is None or rule in scales:
                blocks = tc.block_quantize(x, name, block_size=1, scale_rule=rule)
                assert blocks.scales.tolist() == scales[rule or next(iter(scales))], rule
            else:
                with pytest.raises(tc.ArgumentError, match="scale rule"):
                    tc.block_quantize(x, name, scale_rule=rule)


def test_hif4s_rules_break_a_tie_differently():
    x = [0.125, *[0] * 7, 7]  # the scale is 1, and the first element half a step
    for rule, first in ((None, 0.25), ("reference", 0.25), ("pto", 0)):
        assert tc.block_quantize(x, "hif4", scale_rule=rule).elements[0].item() == first
