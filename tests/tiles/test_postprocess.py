"""Matrix post-processing, FP19 and parameter words."""

import pickle
import random

import numpy as np
import pytest
from support.judge import assert_equals_exact
from support.shared import vector_rows
from support.vectors_by import column, expected, grouped

import tilecast as tc
from tilecast import pto
from tilecast.exact.postprocess import postprocess as exact_postprocess

NX, NV, OF, UF = tc.Flags.NX, tc.Flags.NV, tc.Flags.OF, tc.Flags.UF
ONE = 0x3F800000
MODES = {mode.code: mode for mode in pto.PREQUANT_MODES}
WITH_WORDS = [mode for mode in pto.PREQUANT_MODES if mode.parameter]


def test_each_vector_of_the_specification(engine):
    for row in vector_rows("postprocess.csv"):
        result = pto.postprocess(
            tc.from_codes([int(row["input"], 0)], row["source"]),
            int(row["mode"]),
            quant_word=int(row["quant_word"], 0),
            relu=int(row["relu"]),
            relu_word=int(row["relu_word"], 0),
            rounding=row["rounding"] or None,
            saturate=row["saturate"] == "1",
        )
        assert result.format.name == row["destination"]
        assert [(result.codes[0], result.flags)] == expected([row]), row


def test_the_vectors_as_columns(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    keys = ("mode", "source", "relu", "rounding", "saturate")
    for (mode, source, relu, rounding, saturate), rows in grouped("postprocess.csv", *keys):
        if MODES[int(mode)].per_column:
            result = pto.postprocess(
                tc.from_codes(column(rows, "input"), source),
                int(mode),
                quant_word=column(rows, "quant_word"),
                relu=3 if relu == "2" else int(relu),
                relu_word=column(rows, "relu_word"),
                rounding=rounding or None,
                saturate=saturate == "1",
                element_flags=True,
            )
            assert_equals_exact(result, expected(rows), column(rows, "input"), mode)


def test_the_exact_model_gives_the_specifications_results():
    for row in vector_rows("postprocess.csv"):
        result = exact_postprocess(
            int(row["input"], 0),
            row["source"],
            int(row["mode"]),
            quant_word=int(row["quant_word"], 0),
            relu=int(row["relu"]),
            relu_word=int(row["relu_word"], 0),
            rounding=row["rounding"] or None,
            saturate=row["saturate"] == "1",
        )
        assert [result] == expected([row]), row


def short(rng, bits):
    return rng.getrandbits(bits) & -(1 << rng.randint(0, bits))


def random_fp19(rng):
    return rng.choice([rng.randint(1, 254), *[rng.randint(110, 135)] * 3]) << 10 | short(rng, 10)


def random_word(rng, mode):
    if mode.parameter != "scale":
        return rng.randrange(16) << 32 if mode.parameter else 0
    return random_fp19(rng) << 13 | rng.getrandbits(mode.offset_bits) << 37


def random_accumulator(rng, source):
    if source.is_integer:
        return rng.choice([1, -1]) * (short(rng, 32) >> rng.randrange(33)) % (1 << 32)
    field = rng.choice([0, 255, rng.randrange(255), *[rng.randint(105, 145)] * 4])
    return rng.getrandbits(1) << 31 | field << 23 | short(rng, 23) * (rng.random() < 0.8)


def check_against_exact(mode, source, relu, rng, shape=(9, 13)):
    codes = np.uint32([random_accumulator(rng, source) for _ in np.ndindex(shape)]).reshape(shape)
    quant = [random_word(rng, mode) for _ in range(shape[1] if mode.per_column else 1)]
    slopes = [
        random_fp19(rng) * (relu > 1 and rng.random() < 0.9)
        for _ in range(shape[1] if relu == 3 else 1)
    ]
    options = {
        "relu": relu,
        "rounding": None if mode.fixed_rounding else rng.choice(list(tc.Rounding)),
        "saturate": mode.code not in (0, 12, 13) and rng.random() < 0.5,
    }
    acc = tc.from_codes(codes, source)
    result = pto.postprocess(
        acc, mode.name, quant_word=quant, relu_word=slopes, element_flags=True, **options
    )
    wanted = [
        exact_postprocess(code, source, mode.code, quant_word=word, relu_word=slope, **options)
        for code, word, slope in np.broadcast(codes, quant, slopes)
    ]
    assert_equals_exact(result, wanted, codes.ravel(), f"{mode} {options}")


@pytest.mark.parametrize("mode", pto.PREQUANT_MODES, ids=str)
def test_every_mode_and_relu_matches_the_exact_model(mode, engine):
    rng = random.Random(f"{mode} {engine}")
    for source in mode.sources:
        for relu in (0, 1, 2, 3) if engine == "numpy" else (3,):
            check_against_exact(mode, source, relu, rng)


def test_the_27_modes():
    assert list(MODES) == [*range(6), 12, 13, *range(16, 21), *range(23, 29), *range(32, 40)]
    assert [mode.code for mode in pto.PREQUANT_MODES if mode.name.startswith("V")] == [
        *(2, 4, 12, 18, 20, 23, 28, 33, 36, 37, 38, 39)
    ]


def test_mode_0_copies_bits_or_applies_the_slope():
    acc = tc.from_codes([0x7F800001, 0x80000000, 0xC0400000], "fp32")
    copied = pto.postprocess(acc, "NoQuant")
    assert (copied.tobytes(), copied.flags) == (acc.tobytes(), 0)
    assert pto.postprocess(acc, 0, relu="relu").codes.tolist() == [0x7FC00000, 0, 0]
    halved = pto.postprocess([-3, -5, (1 << 31) - 1], 0, relu=2, relu_word=pto.relu_word(0.5))
    assert (halved.tolist(), halved.flags) == ([-2, -2, (1 << 31) - 1], NX)
    assert pto.postprocess(np.uint32([1 << 31]), 0, relu=1).tolist() == [1 << 31]


def test_the_slope_replaces_the_scale():
    word, slope = pto.quant_word("DEQF16", scale=4), pto.relu_word(0.25)
    result = pto.postprocess([8, -8], "deqf16", quant_word=word, relu="leaky", relu_word=slope)
    assert result.tolist() == [32, -2]


def test_the_product_is_clamped_before_the_offset_is_added():
    word = pto.quant_word("REQ8", scale=1, offset=-200)
    result = pto.postprocess([1000, 255], "REQ8", quant_word=word, element_flags=True)
    assert (result.tolist(), result.element_flags.tolist()) == ([55, 55], [OF | NX, 0])


def test_float_results_depart_from_a_conversion():
    x = np.float32([449, -1e-9, -0.0, 2**-6 - 2**-20])
    result = pto.postprocess(x, "QF322FP8_PRE", quant_word=ONE, element_flags=True)
    assert result.codes.tolist() == [0x7F, 0, 0x80, 0x08]
    assert result.element_flags.tolist() == [OF | NX, UF | NX, 0, UF | NX]
    assert pto.postprocess([70000], "DEQF16", quant_word=ONE, rounding="rtz").tolist() == [np.inf]


def test_tiles_serve_as_accumulator_and_as_words():
    acc = pto.Tile.from_array(np.int32([[1, 2, 3], [4, 5, 6]]), location="matrix")
    words = pto.Tile.from_array(pto.quant_word("VREQ8", scale=[1, 2, 3], offset=[0, 0, -1]))
    out = np.empty((2, 3), np.int8)
    pto.postprocess(acc, "VREQ8", quant_word=words, out=out)
    assert out.tolist() == [[1, 4, 8], [4, 10, 17]]


@pytest.mark.parametrize(
    ("mode", "options", "rule"),
    [
        ("F322F16", {}, "accumulator-type"),
        ("NoQuant", {"saturate": True}, "saturate"),
        ("NoQuant", {"rounding": "rne"}, "fixed-rounding"),
        ("NoQuant", {"quant_word": ONE}, "word-count"),
        ("SHIFTS322S16", {"quant_word": 0, "saturate": True}, "saturate"),
        ("SHIFTS322S16", {"quant_word": 0, "rounding": "rtm"}, "fixed-rounding"),
        ("REQ8", {}, "word-count"),
        ("REQ8", {"quant_word": [ONE] * 3}, "word-count"),
        ("VREQ8", {"quant_word": ONE}, "word-count"),
        ("VREQ8", {"quant_word": [ONE] * 2}, "word-count"),
        ("VREQ8", {"quant_word": [[ONE]] * 3}, "word-count"),
        ("VREQ8", {"quant_word": pto.Tile.from_array(np.uint32([ONE] * 3))}, "word-tile"),
        ("VREQ8", {"quant_word": pto.Tile("u64", (1, 4), valid=(1, 3))}, "source-defined"),
        *(("REQ8", {"quant_word": k}, "word-scale") for k in (0, 1 << 22, 0x7F800000, 0xBF800000)),
        ("NoQuant", {"relu": 1, "relu_word": 0x1FC00}, "word-count"),
        ("NoQuant", {"relu": 3, "relu_word": 0x1FC00}, "word-count"),
        *(
            ("NoQuant", {"relu": 2, "relu_word": word}, "word-slope")
            for word in (1, 0x3FC00, 0x40000, 0x5FC00, ONE)
        ),
    ],
)
def test_illegal_requests_name_their_rule(mode, options, rule):
    with pytest.raises(pto.TileLegality) as caught:
        pto.postprocess(np.zeros((3, 3), np.int32), mode, **options)
    assert pickle.loads(pickle.dumps(caught.value)).rule == rule


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("NoQuant", {"saturate": True}),
        ("NoQuant", {"rounding": "rtz"}),
        ("NoQuant", {"quant_word": ONE}),
        ("NoQuant", {"relu": 4}),
        ("NoQuant", {"relu": "gelu"}),
        ("NoQuant", {"relu": 1, "relu_word": 0x1FC00}),
        *(("NoQuant", {"relu": 2, "relu_word": word}) for word in (1, 0x3FC00, 0x5FC00, 0.5)),
        ("SHIFTS322S16", {"quant_word": 0, "saturate": True}),
        ("REQ8", {"quant_word": ONE, "saturate": "no"}),
        *(("REQ8", {"quant_word": k}) for k in (0, 1 << 22, 0x7F800000, 0xBF800000, 0.5)),
    ],
)
def test_the_exact_model_refuses_the_same(mode, options):
    with pytest.raises(tc.Error):
        pto.postprocess([0], mode, **options)
    with pytest.raises(tc.Error):
        exact_postprocess(0, "s32", mode, **options)


@pytest.mark.parametrize(("relu", "wanted"), [("none", -3), (False, -3), ("ReLU", 0), (True, 0)])
def test_relu_by_name_or_as_a_switch(relu, wanted):
    assert pto.postprocess([-3], "REQ8", quant_word=ONE, relu=relu).tolist() == [wanted]
    assert exact_postprocess(2**32 - 3, "s32", "REQ8", quant_word=ONE, relu=relu)[0] == wanted % 256


def test_offsets_may_be_whole_floats():
    words = pto.quant_word("VREQ8", scale=1, offset=np.float32([-1, -0.0]))
    assert words.tolist() == [0x3FE03F800000, ONE]


def test_a_number_in_place_of_a_word_is_told_the_way():
    with pytest.raises(tc.ArgumentTypeError, match="pto.quant_word builds"):
        pto.postprocess([1], "REQ8", quant_word=0.5)
    with pytest.raises(tc.ArgumentTypeError, match="pto.relu_word builds"):
        pto.postprocess([1], "NoQuant", relu="leaky", relu_word=0.1)
    with pytest.raises(pto.TileLegality, match=r"unlike -0.1 \[word-slope\]"):
        pto.relu_word(-0.1)


def test_reserved_codes_are_illegal_instructions():
    for code in set(range(64)) - set(MODES):
        with pytest.raises(pto.IllegalInstruction, match=f"PreQuant mode {code} is reserved"):
            pto.postprocess([0], code)
    for relu in range(4, 8):
        with pytest.raises(pto.IllegalInstruction, match="ReLU mode"):
            pto.postprocess([0], 0, relu=relu)
    with pytest.raises(tc.ArgumentError, match="unknown PreQuant mode 'REQ9'.*REQ8"):
        pto.postprocess([0], "REQ9")


def test_python_numbers_are_not_rounded_into_the_accumulator():
    with pytest.raises(tc.ArgumentError, match="0.1 at index 1 is not a value of FP32"):
        pto.postprocess([0.5, 0.1], "F322F16")


@pytest.mark.parametrize("mode", WITH_WORDS, ids=str)
def test_every_bit_of_a_word_is_used_or_refused(mode):
    if mode.parameter == "shift":
        base, used = 0, range(32, 36)
    else:
        base, used = 0x30800000, [*range(13, 31), *range(37, 37 + mode.offset_bits)]
    for bit in range(64):
        word = base ^ 1 << bit
        if bit in used:
            fields = pto.read_quant_word(word, mode)
            assert pto.quant_word(mode, **fields._asdict()) == word
        else:
            with pytest.raises(pto.TileLegality) as caught:
                pto.read_quant_word(word, mode)
            assert (caught.value.rule == "word-bit-46") == (bit == 46)
            with pytest.raises(tc.ArgumentError, match="not a legal word"):
                exact_postprocess(0, mode.sources[0], mode, quant_word=word)


def test_words_by_example():
    assert pto.quant_word("REQ8", scale=1.0, offset=-1) == 0x3FE03F800000
    assert pto.quant_word(13, shift=16) == 0xF00000000
    assert pto.quant_word(5, scale=0.3) == 0x3E99A000
    assert pto.quant_word(5, scale=0.3, rounding="rtz") == 0x3E998000
    assert pto.read_quant_word(0x4000_3F80_0000, "DEQS16") == (1.0, 512, None)
    words = pto.quant_word("VREQ4", scale=[0.5, 2], offset=-16)
    fields = pto.read_quant_word(words.view(np.int64), "VREQ4")
    assert (fields.scale.tolist(), fields.offset.tolist()) == ([0.5, 2], [-16, -16])


@pytest.mark.parametrize(
    ("mode", "fields", "message"),
    [
        ("REQ4", {"scale": 1, "offset": 16}, "from -16 to 15, not 16"),
        ("REQ8", {"scale": 1, "offset": [0, -257]}, "not -257 at index 1"),
        ("REQ8", {"scale": 1, "offset": 0.5}, "a whole number from -256 to 255, not 0.5"),
        ("REQ8", {"scale": [1, 2], "offset": [1, 2, 3]}, "do not broadcast"),
        ("REQ8", {"offset": 1}, "holds scale and offset; got offset"),
        ("REQ8", {"scale": 1e-39}, "positive normal"),
        ("REQ8", {"scale": [1, -1]}, "positive normal.*unlike -1 at index 1"),
        ("REQ8", {"scale": 1, "rounding": "stochastic"}, "no STOCHASTIC"),
        ("SHIFTS322S16", {"shift": 1, "rounding": "junk"}, "junk"),
        ("DEQF16", {"scale": 1, "offset": 1}, "holds scale; got"),
        ("SHIFTS322S16", {"shift": 0}, "from 1 to 16"),
        ("F322F16", {"scale": 1}, "takes no parameter word"),
    ],
)
def test_words_that_cannot_be_built(mode, fields, message):
    with pytest.raises(tc.Error, match=message):
        pto.quant_word(mode, **fields)


def test_fp19_is_the_top_of_fp32():
    codes = np.arange(0, 1 << 19, 7, dtype=np.uint32)
    values = pto.from_fp19(codes)
    assert np.array_equal(values.view(np.uint32), codes << 13)
    kept = ~np.isnan(values)
    assert np.array_equal(pto.to_fp19(values[kept]), codes[kept])
    assert pto.to_fp19(1 + 2.0**-11 + 2.0**-50) == 0x1FC01  # through FP32 it would be a tie
    assert pto.from_fp19(0x1FC00) == 1.0
    with pytest.raises(tc.ArgumentError, match="run from 0 to 0x7ffff"):
        pto.from_fp19(1 << 19)


def test_a_word_from_trans_quant_param_is_refused_with_the_remedy():
    word = 0x7FE0_3E99_8000  # a scale of 0.3 and an offset of -1
    with pytest.raises(pto.TileLegality, match=r"bit 46.*TransQuantParam.*from_trans_quant_param"):
        pto.postprocess([100], "REQ8", quant_word=word)
    for mode in ("REQ4", "REQ8", "DEQS16"):
        converted = pto.from_trans_quant_param(word, mode)
        assert pto.postprocess([10], mode, quant_word=converted).tolist() == [2]
    assert pto.from_trans_quant_param([0x4000_3F80_0000], "VDEQF16").tolist() == [ONE]
    with pytest.raises(pto.TileLegality, match="must be 0, not -1"):
        pto.from_trans_quant_param(word, "DEQF16")
    with pytest.raises(pto.TileLegality, match="must be zero"):
        pto.from_trans_quant_param(0x4000_3F8C_CCCD, "REQ8")
    with pytest.raises(pto.TileLegality, match="must be zero"):
        pto.from_trans_quant_param(1 << 47 | ONE, "DEQS16")
