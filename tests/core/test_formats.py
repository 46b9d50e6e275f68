import dataclasses
import pickle
from fractions import Fraction

import en_dtypes
import ml_dtypes
import numpy as np
import pytest
from support.edges import edge_codes, valid_codes

import tilecast as tc

NARROW = [fmt for fmt in tc.FORMATS if fmt.bits <= 16]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("HIF8", "HiF8"),
        ("e2m1", "E2M1X2"),
        ("E2M1X2", "E2M1X2"),
        ("hif4x2", "HiF4X2"),
        ("torch.float8_e4m3fn", "E4M3"),
        ("torch.float", "FP32"),
        ("np.float16", "FP16"),
        ("ACL_BF16", "BF16"),
        ("ACL_FLOAT", "FP32"),
        ("u8", "U8"),
        (np.float32, "FP32"),
        (np.dtype(">i8"), "S64"),
        (np.longlong, "S64"),
        (ml_dtypes.int4, "S4X2"),
        (en_dtypes.hifloat8, "HiF8"),
        (float, "FP64"),
    ],
)
def test_names(name, expected):
    assert tc.get_format(name).name == expected


@pytest.mark.parametrize("name", ["fp9", "", "float", "fp8", ml_dtypes.float8_e4m3, np.complex64])
def test_unknown_or_ambiguous_names_list_the_types(name):
    with pytest.raises(tc.ArgumentError, match=r"unknown type.*FP64, FP32.*U4X2"):
        tc.get_format(name)


@pytest.mark.parametrize("name", [7, None, ["fp32"], np.floating])
def test_a_type_is_not_given_by_number(name):
    with pytest.raises(tc.ArgumentTypeError, match="by name or dtype"):
        tc.convert(1.0, name)


def test_formats_are_frozen_and_survive_pickling():
    assert len(tc.FORMATS) == len({fmt.type_code for fmt in tc.FORMATS}) == 25
    assert pickle.loads(pickle.dumps(tc.FORMATS)) == tc.FORMATS
    with pytest.raises(dataclasses.FrozenInstanceError):
        tc.get_format("fp32").bits = 16


@pytest.mark.parametrize(
    "name", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float6_e2m3fn"]
)
def test_float_limits_are_those_of_ml_dtypes(name):
    fmt, info = tc.get_format(name), ml_dtypes.finfo(name)
    theirs = (info.max, info.min, info.smallest_normal, info.smallest_subnormal)
    assert (fmt.max, fmt.min, fmt.smallest_normal, fmt.smallest_positive) == tuple(
        map(float, theirs)
    )


@pytest.mark.parametrize("name", ["int4", "uint4", "int8", "uint16", "int64", "uint64"])
def test_integer_limits_are_those_of_ml_dtypes(name):
    fmt, info = tc.get_format(name), ml_dtypes.iinfo(name)
    assert (fmt.min, fmt.max) == (info.min, info.max)


def test_hif8_and_e8m0_limits():
    hif8, e8m0 = tc.get_format("hif8"), tc.get_format("e8m0")
    assert (hif8.max, hif8.smallest_normal, hif8.smallest_positive) == (2**15, 2**-15, 2**-22)
    assert (e8m0.max, e8m0.min, e8m0.smallest_positive) == (2**127, 2**-127, 2**-127)


@pytest.mark.parametrize("fmt", NARROW, ids=str)
def test_ordinals_count_the_values_in_order(fmt):
    codes = valid_codes(fmt)
    codes = codes[~fmt.is_nan(codes)]
    _, places = np.unique(tc.from_codes(codes, fmt).to_numpy(), return_inverse=True)
    ordinals = fmt.ordinal(codes)
    np.testing.assert_array_equal(ordinals - fmt.ordinals[0], places)
    np.testing.assert_array_equal(fmt.from_ordinal(ordinals)[ordinals != 0], codes[ordinals != 0])


@pytest.mark.parametrize("fmt", tc.FORMATS, ids=str)
def test_arrays_and_single_codes_get_the_same_answers(fmt):
    codes = edge_codes(fmt, "e5m2")
    parts, classes = fmt.decompose(codes), fmt.classify(codes)
    for index, code in enumerate(codes.tolist()):
        assert fmt.decompose(code) == tuple(part[index] for part in parts)
        assert fmt.classify(code) is classes[index]
    ordered = codes[~fmt.is_nan(codes)]
    ordinals = fmt.ordinal(ordered)
    assert ordinals.tolist() == [fmt.ordinal(code) for code in ordered.tolist()]
    assert fmt.from_ordinal(ordinals).tolist() == [fmt.from_ordinal(x) for x in ordinals.tolist()]


def test_decomposition_is_exact_and_plain():
    fp64 = tc.get_format("fp64")
    assert fp64.decompose(0x8000000000000001) == (True, True, 1, -1074)
    assert [type(part) for part in fp64.decompose(np.uint64(1))] == [bool, bool, int, int]
    assert fp64.value(0x3FB999999999999A) == Fraction(0.1)
    assert tc.get_format("hif8").decompose(0xDEAD006E) == (True, False, 2, 14)
    assert (
        tc.get_format("fp16").decompose([0x3C00, 2**63 + 0x3C00]).significand.tolist() == [1024] * 2
    )


def test_invalid_encodings_classify_as_such():
    assert tc.get_format("tf32").classify(0x7FC00001) is tc.ValueClass.INVALID
    assert tc.from_codes([0x3F, 0x40], "e3m2").classify().tolist() == ["-normal", "invalid"]
    assert tc.get_format("hf32").is_valid([0x1000, 0x800]).tolist() == [True, False]


def test_questions_without_an_answer_are_refused():
    e4m3 = tc.get_format("e4m3")
    with pytest.raises(tc.ArgumentError, match="qnan"):
        e4m3.value(0x7F)
    with pytest.raises(tc.ArgumentError, match="no place in the order"):
        e4m3.ordinal([1, 0xFF])
    with pytest.raises(tc.ArgumentError, match="-126 to 126"):
        e4m3.from_ordinal(127)
    with pytest.raises(tc.ArgumentTypeError, match="must be integers"):
        e4m3.classify(1.5)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("nearest-even", "RNE"), ("CAST_ROUND", "RNA"), ("Toward_Zero", "RTZ"), ("CAST_NONE", "RTZ")],
)
def test_rounding_names(name, mode):
    values = [0.5, 1.5, -2.5, 2.75]
    expected = tc.convert(values, "s8", rounding=tc.Rounding[mode])
    assert tc.convert(values, "s8", rounding=name).tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["fp64", "fp16", "bf16", "hif8", "e4m3", "e5m2fnuz", "e2m1"])
def test_eps_is_the_step_after_one(name):
    after_one = tc.from_codes(int(tc.convert(1.0, name).codes) + 1, name)
    assert tc.get_format(name).eps == after_one.item() - 1
