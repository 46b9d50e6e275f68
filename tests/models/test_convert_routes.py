"""Which of elements, blocks and a whole checkpoint `tilecast convert` takes, and with what."""

import numpy as np
import pytest
from support.checkpoints import metadata_of, save, stored, weights
from support.command import tilecast

import tilecast as tc

ROUTES = {
    "elements": "x.npy y.bin --to e4m3",
    "to blocks": "x.npy y.bin --to mxfp4",
    "from blocks": "q.bin y.bin --from mxfp4 --to fp32 --shape 2x32",
    "checkpoint": "in.safetensors y.safetensors --to e4m3",
    "scaled checkpoint": "in.safetensors y.safetensors --to e4m3:tensor",
    "checkpoint of blocks": "in.safetensors y.safetensors --to mxfp4",
}
CHECKPOINTS = {route for route in ROUTES if "checkpoint" in route}
BLOCKS = {route for route in ROUTES if "blocks" in route}
TAKEN_BY = {
    "--no-saturate": {"elements", "from blocks", "checkpoint"},
    "--profile pto": ROUTES.keys() - BLOCKS,
    "--seed 0": set(),
    "--axis 1": BLOCKS,
    "--block-size 32": BLOCKS,
    "--scale-rule ceil": BLOCKS - {"from blocks"},
    "--tensor-scale 1": set(),
    "--scale-layout nd": BLOCKS - CHECKPOINTS,
    "--scale-to 8": {"scaled checkpoint"},
    "--scaling none": {"checkpoint"},
    "--include embed*": CHECKPOINTS,
    "--exclude embed*": CHECKPOINTS,
    "--min-ndim 0": CHECKPOINTS,
    "--valid 2x32": ROUTES.keys() - CHECKPOINTS,
    "--out-layout nd": ROUTES.keys() - CHECKPOINTS,
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_option_applies_or_is_refused(route, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", weights((2, 32)))
    assert tilecast("convert", "x.npy", "q.bin", "--to", "mxfp4").status == 0
    for option, routes in TAKEN_BY.items():
        result = tilecast("convert", *ROUTES[route].split(), *option.split())
        assert result.status == (0 if route in routes else 2), (option, result)
        word = option.split()[0].removeprefix("--").removeprefix("no-")
        assert route in routes or word in result.err.replace("_", "-")


@pytest.mark.parametrize(
    "request_, problem",
    [
        ("x.npy y.bin --to mxfp5", "or a block format: mxfp8_e4m3"),
        ("x.npy y.bin --to hif8:tensor", "goes with a whole checkpoint"),
        ("misspelled y --to mxfp4 --exclude a", "cannot read"),
    ],
)
def test_the_error_names_the_cause(tmp_path, monkeypatch, request_, problem):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", weights((2, 32)))
    assert problem in tilecast("convert", *request_.split()).err


@pytest.mark.parametrize("metadata", [None, {"format": "pt"}])
def test_a_file_of_one_tensor_keeps_its_name_and_metadata(tmp_path, out, metadata):
    w = weights((4, 8))
    source = save(tmp_path / "shard.safetensors", {"lm_head.weight": w}, metadata)
    assert tilecast("convert", source, out, "--to", "hif8").status == 0
    assert stored(out) == {"lm_head.weight": ("U8", (4, 8), tc.convert(w, "hif8").tobytes())}
    assert metadata_of(out).items() >= (metadata or {}).items()
    assert tilecast("convert", source, out, "--to", "hif8", "--out-tensor", "w").status == 0
    assert stored(out).keys() == {"lm_head.weight", "w"}
