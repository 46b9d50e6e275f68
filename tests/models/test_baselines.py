"""Groups, tiles and zero points against NumPy, and the torchao preset against torchao."""

import numpy as np
import pytest
from support.checkpoints import save, weights
from support.command import tilecast
from support.layouts import BF16, E4M3

import tilecast as tc

pytestmark = pytest.mark.usefixtures("small_slabs")


def through(tmp_path, w, fmt, dtype="fp32"):
    source, out = save(tmp_path / "in.safetensors", {"w": w}), tmp_path / "out.safetensors"
    tc.checkpoint.convert(source, out, fmt)
    return tc.checkpoint.load(out, dtype)["w"]


def symmetric(top, rounded):
    def rule(w):
        scale = abs(w).max() / np.float32(top)
        return rounded(w / scale).astype("f4") * scale

    return rule


def shifted(steps):
    def rule(w):
        low, high = min(w.min(), np.float32(0)), max(w.max(), np.float32(0))
        scale = (high - low) / np.float32(steps)
        zero = np.rint(-low / scale)
        return ((np.rint(w / scale) + zero).clip(0, steps) - zero) * scale

    return rule


@pytest.mark.parametrize(
    "fmt, spans, rule, bits",
    [
        ("int4:group", (1, 128), symmetric(7, np.rint), 4 + 32 * 2 / 150),
        ("int8:group:block_size=7:axis=0", (7, 1), symmetric(127, np.rint), 8 + 32 * 19 / 131),
        ("int4:group:block_size=50:zero_point", (1, 50), shifted(15), 4 + 36 / 50),
        ("int8:token", (1, 150), symmetric(127, np.rint), 8 + 32 / 150),
        ("uint8:channel:zero_point", (1, 150), shifted(255), 8 + 40 / 150),
        ("e4m3:tile", (128, 128), symmetric(448, lambda x: x.astype(E4M3)), 8 + 128 / 19650),
    ],
)
def test_values_and_reports_agree_with_numpy(tmp_path, fmt, spans, rule, bits):
    w = weights((131, 150))
    expected = np.empty_like(w)
    for row in range(0, 131, spans[0]):
        for column in range(0, 150, spans[1]):
            box = np.s_[row : row + spans[0], column : column + spans[1]]
            expected[box] = rule(w[box])
    assert np.array_equal(through(tmp_path, w, fmt), expected)
    figures = tc.checkpoint.report(tmp_path / "in.safetensors", fmt).results[0].overall
    assert figures.noise == pytest.approx(((w - expected).astype("f8") ** 2).sum(), rel=1e-4)
    assert figures.bits_per_weight == pytest.approx(bits)


def test_flags_go_to_the_formats_that_take_them(source):
    options = "--scaling group --block-size 32 --zero-point --scale-format bf16 --summary --json"
    result = tilecast("report", source, "--formats", "uint4,e4m3,nvfp4", *options.split())
    assert [each["label"] for each in result.json["formats"]] == [
        "U4X2:zero_point=true:scale_format=bf16:block_size=32",
        "E4M3:scale_format=bf16:block_size=32",
        "nvfp4:block_size=32",
    ]


@pytest.mark.parametrize(
    "fmt, words",
    [
        ("e4m3:group:zero_point", "a zero point goes with integers"),
        ("uint4:group:zero_point=false", "it needs a zero point"),
        ("int4:none:zero_point", "does not apply to S4X2 with the scaling none"),
        ("int4:group:block_size=0", "block_size"),
        ("int4:tile:axis=0", "axis does not apply"),
        ("int4:group:scale_format=e4m3", "scale_format must be"),
        ("hif8:tensor:preset=torchao", "the preset torchao scales"),
        ("nvfp4:preset=msmodelslim", "the preset msmodelslim covers"),
        ("mxfp4:preset=torchao:rounding=rna", "a preset fixes rounding"),
    ],
)
def test_options_that_do_not_fit_are_refused(source, fmt, words):
    result = tilecast("report", source, "--formats", fmt)
    assert result.status == 2 and words in result.err


@pytest.mark.parametrize("dtype", [np.float32, BF16], ids=["fp32", "bf16"])
@pytest.mark.parametrize(
    "fmt",
    [
        *(f"{x}{y}" for x in ("int8:channel", "int4:group") for y in ("", ":zero_point")),
        "e4m3:channel",
        "e4m3:tile",
    ],
)
def test_the_torchao_preset_gives_torchaos_values(tmp_path, fmt, dtype):
    torch, ao = pytest.importorskip("torch"), pytest.importorskip("torchao.quantization")
    w = weights((128, 256), dtype)
    x = tc.asarray(w).to_torch()
    mapping = ao.MappingType.ASYMMETRIC if "zero_point" in fmt else ao.MappingType.SYMMETRIC
    if fmt.startswith("int8"):
        theirs = ao.Int8Tensor.from_hp(x, ao.PerRow(), mapping)
    elif fmt.startswith("int4"):
        theirs = ao.IntxUnpackedToInt8Tensor.from_hp(x, (1, 128), torch.int4, mapping_type=mapping)
    else:
        granularity = ao.PerBlock([128, 128]) if "tile" in fmt else ao.PerRow()
        theirs = ao.Float8Tensor.from_hp(x, granularity=granularity)
    ours = through(tmp_path, w, f"{fmt}:preset=torchao", dtype)
    assert torch.equal(ours.to_torch(), theirs.dequantize())
