"""`convert` on Dask arrays."""

import ml_dtypes
import numpy as np
import pytest

import tilecast as tc

dask = da = None


@pytest.fixture(autouse=True)
def libraries(monkeypatch):
    """Dask is slow to import, which collecting the tests must not be."""
    for name, module in (("dask", "dask"), ("da", "dask.array")):
        monkeypatch.setitem(globals(), name, pytest.importorskip(module))


@pytest.fixture
def values():
    x = np.random.default_rng(0).normal(size=(7, 10, 5)).astype(np.float32)
    x[6, 9, 4], x[0, 3, 1] = 1e9, 1e-9
    return x


def counted(values, chunks):
    reads = []

    def read(chunk):
        reads.append(chunk.shape)
        return chunk

    return da.from_array(values, chunks).map_blocks(read, meta=values[:0]), reads


@pytest.mark.parametrize("chunks", [-1, (2, -1, -1), (3, 4, 2)])
@pytest.mark.parametrize("fmt", ["hif8", "e2m1", "bf16", "s8"])
def test_gives_what_an_array_in_memory_gives(values, chunks, fmt):
    options = {"rounding": "rna", "saturate": True, "element_flags": True}
    expected = tc.convert(values, fmt, **options)
    lazy = tc.convert(da.from_array(values, chunks), fmt, **options)
    assert (lazy.format, lazy.shape) == (expected.format, expected.shape)
    for result in (lazy.compute(), dask.compute(lazy)[0], dask.persist(lazy)[0].compute()):
        assert result.tobytes() == expected.tobytes()
        assert result.flags == expected.flags
        assert np.array_equal(result.element_flags, expected.element_flags)
    for part, wanted in (
        (lazy.codes, expected.codes),
        (lazy.to_dask(), expected.to_numpy()),
        (lazy.element_flags, expected.element_flags),
    ):
        assert part.dtype == wanted.dtype
        assert np.array_equal(part[1:, ::-3].compute(), wanted[1:, ::-3])
    assert lazy.flags.compute() == expected.flags


def test_reads_nothing_until_asked_and_then_each_chunk_once(values):
    x, reads = counted(values, (4, 5, -1))
    lazy = tc.convert(tc.convert(x, "e4m3"), "fp16")
    parts = lazy.codes, lazy.flags
    assert "FP16" in repr(lazy) and lazy.element_flags is None and reads == []
    codes, _ = dask.compute(*parts)
    assert len(reads) == 4
    assert np.array_equal(codes, tc.convert(tc.convert(values, "e4m3"), "fp16").codes)


def test_a_slice_of_the_codes_reads_only_its_chunks(values):
    x, reads = counted(values, (1, -1, -1))
    tc.convert(x, "hif8").codes[2].compute()
    assert len(reads) == 1


def test_conversions_of_one_array_do_not_share_results(values):
    x = da.from_array(values, 4)
    modes = ("rtp", "rtm")
    results = dask.compute(*(tc.convert(x, "e4m3", rounding=mode) for mode in modes))
    for mode, result in zip(modes, results, strict=True):
        assert result.tobytes() == tc.convert(values, "e4m3", rounding=mode).tobytes()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_scalars_and_empty_arrays(shape):
    x = np.full(shape, 0.3, ml_dtypes.bfloat16)
    lazy, expected = tc.convert(da.from_array(x), "hif8"), tc.convert(x, "hif8")
    assert lazy.compute().shape == lazy.codes.compute().shape == shape
    assert lazy.compute().tobytes() == expected.tobytes()
    assert lazy.flags.compute() == expected.flags


def test_chunks_of_unknown_size(values):
    x = da.from_array(values.ravel(), 64)
    lazy = tc.convert(x[x > 0], "hif8")
    assert np.array_equal(np.asarray(lazy), tc.convert(values[values > 0], "hif8").to_numpy())
    with pytest.raises(tc.ArgumentError, match="compute_chunk_sizes"):
        tc.convert(x[x > 0], "hif8", rounding="stochastic", seed=1)


@pytest.mark.parametrize("chunks", [-1, (2, -1, -1), (3, 4, 2), (-1, -1, 1)])
def test_stochastic_rounding_does_not_depend_on_the_chunks(values, chunks):
    options = {"rounding": "stochastic", "seed": 5}
    lazy = tc.convert(da.from_array(values, chunks), "e4m3", **options)
    assert lazy.chunks == da.from_array(values, chunks).chunks
    assert lazy.compute().tobytes() == tc.convert(values, "e4m3", **options).tobytes()


def test_bad_arguments_are_refused_at_once(values):
    x = da.from_array(values)
    with pytest.raises(tc.ArgumentError, match="unknown rounding"):
        tc.convert(x, "hif8", rounding="nearly")
    with pytest.raises(tc.ArgumentError, match="takes no out"):
        tc.convert(x, "hif8", out=np.empty(values.shape, np.uint8))
    with pytest.raises(tc.ArgumentTypeError, match="unsupported dtype"):
        tc.convert(x.astype(complex), "hif8")


def test_a_lazy_result_keeps_its_type_in_other_calls(values, tmp_path):
    tc.save(tmp_path / "y.bin", tc.convert(da.from_array(values, chunks=3), "hif8"))
    assert (tmp_path / "y.bin").read_bytes() == tc.convert(values, "hif8").tobytes()
