"""The vendor's spellings beside ours."""

import numpy as np
import pytest
from support.command import tilecast

import tilecast as tc
from tilecast.ascend import dynamic_mx_quant, trans_quant_param, trans_quant_param_v2

C_TYPES = {
    "FP64": "double",
    "FP32": "float32_t",
    "FP16": "half float16_t",
    "BF16": "bfloat16_t",
    "HiF8": "hifloat8_t",
    "E4M3": "float8_e4m3_t fp8_e4m3fn_t mx_fp8_e4m3_t",
    "E5M2": "float8_e5m2_t fp8_e5m2_t mx_fp8_e5m2_t",
    "E8M0": "float8_e8m0_t fp8_e8m0_t mx_fp8_e8m0_t",
    "E2M1X2": "float4_e2m1x2_t fp4x2_e2m1_t",
    "E1M2X2": "float4_e1m2x2_t fp4x2_e1m2_t",
    "HiF4X2": "hifloat4x2_t",
    "S4X2": "int4b_t AscendC::int4b_t int4x2_t",
    "U4X2": "uint4b_t",
    **{f"S{bits}": f"int{bits}_t std::int{bits}_t" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}_t" for bits in (8, 16, 32, 64)},
}
X = np.float16(np.arange(-16, 16) / 4)


def test_c_type_names():
    for expected, names in C_TYPES.items():
        assert {tc.get_format(name).name for name in names.split()} == {expected}


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "DT_FLOAT": "FP32",
        "ge::DT_FLOAT": "FP32",
        "DT_FLOAT16": "FP16",
        "DT_BF16": "BF16",
        "DT_DOUBLE": "FP64",
        "ge::DataType::DT_INT8": "S8",
        "DT_UINT64": "U64",
        "DT_INT4": "S4X2",
        "DT_HIFLOAT8": "HiF8",
        "DT_FLOAT8_E4M3FN": "E4M3",
        "DT_FLOAT4_E2M1": "E2M1X2",
    }.items(),
)
def test_the_graph_engines_type_names(name, expected):
    assert tc.get_format(name).name == expected


def test_a_users_format_may_still_have_a_c_name():
    assert tc.define_format("float8_e4m3_t", exponent_bits=4, fraction_bits=3).max == 240


@pytest.mark.parametrize("scope", ["", "RoundMode::", "AscendC::RoundMode::", "pto::RoundMode::"])
def test_a_mode_may_keep_its_scope(scope):
    assert tc.convert([2.5, 3.5], "int8_t", rounding=f"{scope}CAST_RINT").tolist() == [2, 4]
    assert tc.ascend.cast([2.5], "int16_t", f"{scope}CAST_CEIL").tolist() == [3]


@pytest.mark.parametrize("name", [*map(str, tc.BLOCK_FORMATS), "HiFloat4", "mxfp8"])
def test_a_block_format_is_never_taken_for_an_element_type(name, tmp_path):
    path = tmp_path / f"w_{name}.bin"
    path.write_bytes(bytes(range(64)))
    for call in (
        lambda: tc.convert([5.0, 100.0], name),
        lambda: tc.from_codes([1], name),
        lambda: tc.frombuffer(b"12", name),
        lambda: tc.load(path, name),
    ):
        with pytest.raises(tc.ArgumentError, match="is a block format, not an element type"):
            call()
    for named in (path, path.with_name(f"w_bf16_{name}.bin")):
        named.write_bytes(bytes(range(64)))
        with pytest.raises(tc.FileError, match="its name leaves it open"):
            tc.load(named)


@pytest.mark.parametrize("name", ["hif4x2", "hifloat4x2", "ACL_HIFLOAT4"])
def test_the_elements_of_hif4_have_names_of_their_own(name):
    assert tc.convert([1, 100], name).tolist() == [1, 1.75]


@pytest.mark.parametrize(("ours", "theirs"), [("rne", "rint"), ("rna", "round"), ("rtm", "floor")])
def test_dynamic_mx_quant_takes_both_spellings(ours, theirs):
    y, _ = dynamic_mx_quant(X, format="e1m2", rounding=ours)
    assert y.tolist() == dynamic_mx_quant(X, dst_type=41, round_mode=theirs).y.tolist()
    assert y.tolist() == tc.convert(X / 4, "e1m2", rounding=ours).tolist()


def test_trans_quant_param_takes_both_spellings():
    assert trans_quant_param(0.3, rounding="rtz").tolist() == [0x40003E998000]
    assert trans_quant_param(0.3, rounding="rne").tolist() == [0x40003E99A000]
    assert trans_quant_param_v2(0.3, format="s64").dtype == np.int64
    assert "0x000040003e99a000" in tilecast("quant-param", "--scale", 0.3, "--rounding", "rne").out
    with pytest.raises(tc.ascend.StatusError, match="not RNA"):
        trans_quant_param(0.3, rounding="rna")


@pytest.mark.parametrize(
    "call",
    [
        lambda: dynamic_mx_quant(X, format="e2m1", dst_type="e2m1"),
        lambda: dynamic_mx_quant(X, rounding="rna", round_mode="rint"),
        lambda: trans_quant_param(0.3, None, 0, rounding="rne"),
        lambda: trans_quant_param_v2(0.3, format="s64", dtype="uint64"),
    ],
)
def test_both_spellings_together_are_refused(call):
    with pytest.raises(tc.ArgumentError, match="give only one"):
        call()


def test_the_command_refuses_both_spellings():
    outcome = tilecast("quant-param", "--scale", 1, "--rounding", "rne", "--round-mode", 0)
    assert outcome.status == 2 and "give only one" in outcome.err
