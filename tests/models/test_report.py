"""Reports against figures worked out by hand and with NumPy."""

import csv
import math
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest
from support.checkpoints import MATRICES, model, save, weights
from support.command import tilecast
from support.shared import model_file

import tilecast as tc


def snr_db(x, y):
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    return 10 * math.log10(np.sum(x**2) / np.sum((x - y) ** 2))


def measure(tmp_path, values, fmt, **options):
    path = save(tmp_path / "w.safetensors", {"w": np.float32([values])})
    with np.errstate(all="raise"):
        return tc.checkpoint.report(path, fmt, **options).results[0].overall


def test_figures_by_hand(tmp_path):
    # E2M1 holds 0, 0.5, 1, 1.5, 2, 3, 4 and 6. 6.5 rounds to 6, and only 8 overflows.
    x = [8, 6.5, 0.125, -0.125, 0, 1, np.nan, -np.inf]
    figures = measure(tmp_path, x, "e2m1:none")
    assert figures.snr_db == pytest.approx(10 * math.log10(107.28125 / 4.28125))
    assert (figures.max_error, figures.bits_per_weight, figures.non_finite) == (2, 4, 2)
    assert (figures.clipped_share, figures.flushed_share) == (1 / 8, 2 / 8)


@pytest.mark.parametrize(
    "values, fmt, snr, largest",
    [
        ([1, 2], "hif8", math.inf, 0),
        ([0, 0], "hif8:tensor", math.inf, 0),
        ([1e-45], "hif8", 0, 2**-149),
        ([3e38, 1], "fp16:saturate=false", -math.inf, math.inf),
        ([1, 500], "e4m3:saturate=false", -math.inf, math.inf),
        ([1, np.nan], "mxfp4", -math.inf, math.inf),
    ],
)
def test_extreme_figures(tmp_path, values, fmt, snr, largest):
    figures = measure(tmp_path, values, fmt)
    assert (figures.snr_db, figures.max_error) == (snr, largest)
    result = tilecast("report", tmp_path / "w.safetensors", "--formats", fmt, "--json")
    assert float(result.json["formats"][0]["overall"]["snr_db"]) == snr


@pytest.mark.parametrize(
    "fmt, bits",
    [
        ("hif8", 8),
        ("e3m2:none", 6),
        ("int4:tensor", 4 + 32 / 256),
        ("hif8:channel", 8.5),
        ("mxfp6_e2m3", 6.25),
        ("mxfp4:block_size=48", 4.25),
        ("nvfp4", 4.5 + 32 / 256),
        ("hif4", 4.5),
    ],
)
def test_bits_per_weight_include_the_scales(tmp_path, fmt, bits):
    path = save(tmp_path / "w.safetensors", {"w": weights((4, 64))})
    assert tc.checkpoint.report(path, fmt).results[0].overall.bits_per_weight == bits


def test_the_report_tells_what_convert_does(source, out, small_slabs):
    formats = ["hif8", "e5m2:tensor", "s4:channel", "s8:channel:axis=1", "mxfp4:axis=0", "nvfp4"]
    formats += ["hif4", "mxfp8:block_size=7:rounding=stochastic:seed=1"]
    report = tc.checkpoint.report(source, formats)
    assert list(report.shapes) == MATRICES
    assert sorted(report.skipped) == ["mask", "norm.weight", "positions", "unused"]
    x = {name: model()[name].astype(np.float64).ravel() for name in MATRICES}
    for fmt, result in zip(formats, report.results, strict=True):
        tc.checkpoint.convert(source, out, fmt)
        y = {name: tc.checkpoint.load(out, "fp64")[name].to_numpy().ravel() for name in MATRICES}
        cases = [(result.tensors[name], x[name], y[name]) for name in MATRICES]
        cases.append((result.overall, np.hstack([*x.values()]), np.hstack([*y.values()])))
        for figures, before, after in cases:
            assert figures.snr_db == pytest.approx(snr_db(before, after), rel=1e-12)
            assert figures.max_error == np.abs(before - after).max()
            assert figures.flushed == np.count_nonzero((before != 0) & (after == 0))


def test_the_clipped_share_of_mx_blocks(source):
    w = model()["embed.weight"].astype(np.float64).reshape(-1, 32)
    scales = 2 ** (np.floor(np.log2(np.abs(w).max(1, keepdims=True))) - 2)
    report = tc.checkpoint.report(source, "mxfp4, mxfp4:scale_rule=ceil", include="embed.weight")
    floor, ceil = (result.overall.clipped_share for result in report.results)
    assert floor == np.mean(np.abs(w / scales) >= 7) > ceil == 0


def test_common_options_go_to_the_formats_that_take_them(source):
    formats = "e4m3,hif8:none,bf16,mxfp4,nvfp4:block_size=16"
    report = tc.checkpoint.report(source, formats, scaling="channel", block_size=8)
    assert [(result.label, result.describe_scaling()) for result in report.results] == [
        ("E4M3", "per channel"),
        ("HiF8", "none"),
        ("BF16", "none"),
        ("mxfp4:block_size=8", "block of 8"),
        ("nvfp4", "block of 16"),
    ]
    with pytest.raises(TypeError, match="unknown option 'blocksize'"):
        tc.checkpoint.report(source, "mxfp4", blocksize=8)


@pytest.mark.parametrize(
    "option, labels",
    [
        ({"block_size": 8}, ["mxfp4:block_size=8", "hif4"]),
        ({"scale_rule": "even"}, ["mxfp4:scale_rule=even", "hif4"]),
        ({"scale_rule": "pto"}, ["mxfp4", "hif4:scale_rule=pto"]),
    ],
)
def test_a_common_option_passes_over_a_format_that_cannot_use_it(source, option, labels):
    report = tc.checkpoint.report(source, "mxfp4,hif4", **option)
    assert [result.label for result in report.results] == labels


def test_a_seed_goes_to_the_stochastic_formats(source):
    report = tc.checkpoint.report(source, "hif8,hif8:rounding=stochastic", seed=0)
    assert [result.options["seed"] for result in report.results] == [None, 0]


def test_a_label_has_the_options_that_make_a_difference(source):
    formats = ["hif4:rounding=rna", "hif4:scale_rule=pto:rounding=rna"]
    assert [x.label for x in tc.checkpoint.report(source, formats).results] == ["hif4", formats[1]]


def test_table_json_and_csv_agree_and_state_the_scaling(folder, tmp_path):
    request = ("report", folder, "--formats", "hif8,e4m3:tensor", "--formats", "hif4")
    formats = tilecast(*request, "--json", "--csv", tmp_path / "r.csv").json["formats"]
    with open(tmp_path / "r.csv", newline="") as stream:
        rows = list(csv.DictReader(stream))
    lines = [line for line in tilecast(*request).out.splitlines() if line.endswith(("%", " 0"))]
    assert len(rows) == len(lines) == 12
    for number, (row, line) in enumerate(zip(rows, lines, strict=True)):
        record = formats[number % 3]
        figures = [*record["tensors"], record["overall"]][number // 3]
        assert row["tensor"] == figures.get("name", "") and line.startswith(row["tensor"])
        assert row["scaling"] == record["scaling"] == ("none", "tensor", "block")[number % 3]
        assert all(float(row[key]) == figures[key] for key in record["overall"])
        assert row["scaling"] in line and f"{figures['snr_db']:.2f}" in line
    assert tilecast(*request, "--summary").out.splitlines()[2:] == lines[-3:]
    brief = tilecast(*request, "--summary", "--json").json["formats"]
    assert brief == [{key: x for key, x in each.items() if key != "tensors"} for each in formats]


def test_names_stay_text(tmp_path):
    names = ["=1+1", "@SUM(A1)", "\t-2", "007", 'a,"b"\nc', "\x1b[2J[bold]$\\frac$", "权重<b>"]
    names.append("a;=1+1")
    path = save(tmp_path / "$\\bad$.safetensors", dict.fromkeys(names, weights((2, 32))))
    request = ("report", path, "--formats", "mxfp4")
    table = tilecast(*request, "--csv", tmp_path / "r.csv").out
    assert "\x1b" not in table and "\\x1b[2J[bold]" in table and len(table.splitlines()) == 13
    with open(tmp_path / "r.csv", newline="", encoding="utf-8-sig") as stream:
        cells = {row["tensor"] for row in csv.DictReader(stream)}
    assert cells > {"'=1+1", "'@SUM(A1)", "'\\t-2", "'007", 'a,"b"\\nc', "权重<b>", "a;'=1+1"}
    tensors = tilecast(*request, "--json").json["formats"][0]["tensors"]
    assert {tensor["name"] for tensor in tensors} == set(names)
    assert len(tc.checkpoint.report(path, "hif8", include=names[5]).shapes) == 1


def test_the_plot_states_the_scaling_and_keeps_its_title_as_text(source, tmp_path):
    pytest.importorskip("matplotlib")
    title, picture = "$\\bad$ <model>", tmp_path / "r.svg"
    request = (
        "report",
        source,
        "--formats",
        "fp64,hif8:channel,mxfp4,int4,e4m3:tile,e4m3:token",
        "--title",
        title,
    )
    assert tilecast(*request, "--plot", picture).status == 0
    texts = {"".join(node.itertext()) for node in ElementTree.parse(picture).findall(".//{*}text")}
    assert texts > {title, "HiF8, scaling: per channel", "exact, 64.00 bits"}
    assert tilecast(*request, "--plot", tmp_path / "r.PNG").status == 0
    assert (tmp_path / "r.PNG").read_bytes().startswith(b"\x89PNG")


def test_real_weights_against_ml_dtypes():
    path, name = model_file(), "model.layers.3.mlp.up_proj.weight"
    w = tc.load(path, tensor=name).to_numpy()
    scales = np.abs(w).max(1, keepdims=True) / np.float32(448)
    expected = (w / scales).astype(ml_dtypes.float8_e4m3fn).astype(np.float64) * scales
    report = tc.checkpoint.report(path.parent, "e4m3:channel", include=name)
    assert report.results[0].overall.snr_db == pytest.approx(snr_db(w, expected), rel=1e-12)
