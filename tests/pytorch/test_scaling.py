"""Float scales in fake_quantize: against NumPy, and against a converted checkpoint."""

import ml_dtypes
import numpy as np
import pytest
from support.checkpoints import save, weights

import tilecast as tc

torch = pytest.importorskip("torch")
EXECUTORS = ("host", "torch")


def quantized(values, format, **options):
    return tc.asarray(tc.torch.fake_quantize(tc.asarray(values).to_torch(), format, **options))


def by_numpy(x, spans):
    """Symmetric int8, one group at a time."""
    result = np.empty_like(x)
    counts = [-(-length // span) for length, span in zip(x.shape, spans, strict=True)]
    for place in np.ndindex(*counts):
        box = tuple(slice(n * span, (n + 1) * span) for n, span in zip(place, spans, strict=True))
        scale = np.abs(x[box]).max() / np.float32(127)
        result[box] = np.rint(x[box] / scale).astype(np.int8) * scale
    return result


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(
    ("options", "spans"),
    [
        ({"scaling": "tensor"}, (2, 130, 144)),
        ({"scaling": "channel"}, (1, 130, 144)),
        ({"scaling": "per-channel", "axis": -1}, (2, 130, 1)),
        ({"scaling": "token"}, (1, 1, 144)),
        ({"scaling": "group"}, (1, 1, 128)),
        ({"scaling": "group", "axis": 1, "block_size": 50}, (1, 50, 1)),
        ({"scaling": "tile"}, (1, 128, 128)),
        ({"scaling": "tile", "block_size": 140}, (1, 140, 140)),
    ],
    ids=str,
)
def test_which_elements_share_a_scale(options, spans, executor):
    x = weights((2, 130, 144))
    got = quantized(x, "int8", executor=executor, **options)
    assert got.tobytes() == by_numpy(x, spans).tobytes()


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32])
@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("hif8", {"scaling": "tensor"}),
        ("e4m3", {"scaling": "channel"}),
        ("int8", {"scaling": "channel", "axis": 1, "scale_to": 100}),
        ("nvfp4", {}),
        ("uint8:token", {}),
        ("e4m3", {"scaling": "tile"}),
        ("int4", {"scaling": "group", "scale_format": "fp16"}),
        ("uint4:group:block_size=32:zero_point", {}),
        ("int8:channel:preset=torchao", {}),
        ("int4:group:zero_point", {"preset": "compressed-tensors"}),
        ("mxfp4:preset=msmodelslim", {}),
    ],
    ids=str,
)
def test_it_equals_the_checkpoint(format, options, dtype, tmp_path):
    x = weights((130, 150), dtype)
    x[3] = 0
    source = save(tmp_path / "in.safetensors", {"layer.weight": x})
    tc.checkpoint.convert(source, tmp_path / "out.safetensors", format, **options)
    expected = tc.checkpoint.load(tmp_path / "out.safetensors", dtype)["layer.weight"]
    for executor in EXECUTORS:
        assert quantized(x, format, executor=executor, **options).tobytes() == expected.tobytes()


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("scaling", ["tensor", "channel", "token", "tile"])
def test_scalars_vectors_and_empty_tensors(scaling, executor):
    def through(x):
        return tc.torch.fake_quantize(x, "int4", scaling=scaling, executor=executor)

    assert through(torch.tensor(3.5)).item() == 3.5
    assert through(torch.tensor([14, 3.2, -0.9])).tolist() == [14, 4, 0]
    assert through(torch.empty(0, 3)).shape == (0, 3)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_what_is_not_finite_spoils_no_scale(executor):
    x = torch.tensor([896, 3.1, torch.nan, -torch.inf])
    y = tc.torch.fake_quantize(x, "e4m3", scaling="tensor", executor=executor)
    assert str(y.tolist()) == "[896.0, 3.0, nan, -896.0]"


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("mxfp4", {"scaling": "token"}, "scaling does not apply to mxfp4"),
        ("e4m3", {"scaling": "block"}, "the scaling block goes with mxfp8"),
        ("e4m3", {"scaling": "row"}, "tensor, channel"),
        ("e4m3", {"scaling": "tensor", "block_size": 4}, "block_size does not apply"),
        ("e4m3", {"scaling": "token", "axis": 0}, "axis does not apply"),
        ("e4m3", {"scaling": "channel", "axis": 2}, "axis"),
        ("e4m3", {"scaling": "group", "block_size": 0}, "block_size"),
        ("e4m3", {"scaling": "tensor", "saturate": False}, "always saturate"),
        ("e4m3", {"scaling": "tensor", "zero_point": True}, "integers of 4 or 8 bits"),
        ("int8", {"zero_point": True}, "zero_point does not apply"),
        ("uint16", {"scaling": "tensor"}, "scaling does not apply"),
        ("int8", {"scaling": "tensor", "preset": "torchao", "rounding": "rtz"}, "preset fixes"),
        ("int8:channel", {"scaling": "token"}, "both as a keyword"),
        ("int8", {"executor": "gpu"}, "executor"),
        ("mxfp4", {"tensor_scale": 1}, "only nvfp4"),
        ("nvfp4", {"tensor_scale": 0}, "tensor_scale must be"),
        ("e4m3", {"rounding": "stochastic", "seed": torch.ones(1)}, "one int64"),
        ("e4m3", {"seed": torch.tensor(1)}, "stochastic"),
    ],
    ids=str,
)
def test_refuses(format, options, message):
    with pytest.raises(tc.Error, match=message):
        tc.torch.fake_quantize(torch.ones(2, 3), format, **options)
