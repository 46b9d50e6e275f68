"""A real cluster of worker processes on this machine."""

import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from support import layouts
from support.checkpoints import files_of, save_sharded, weights
from support.command import tilecast

import tilecast as tc


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            local_directory=tmp_path_factory.mktemp("workers"),
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def large(tmp_path, small_slabs):
    tensors = {f"w{number}": weights((61, 75), seed=number) for number in range(8)}
    return save_sharded(tmp_path / "large", tensors)


class Killer:
    """Kills a worker a quarter of the way through, when it holds tasks and results."""

    def __init__(self, client):
        client.wait_for_workers(2, timeout=60)
        self.client, self.victim = client, None

    def __call__(self, done, total):
        if self.victim is None and done > total / 4:
            held = self.client.has_what()
            self.victim = max(held, key=lambda worker: len(held[worker]))
            assert held[self.victim]
            os.kill(self.client.run(os.getpid)[self.victim], signal.SIGKILL)

    def assert_it_died(self):
        assert self.victim is not None and self.victim not in self.client.nthreads()


def test_conversion_survives_a_killed_worker(client, large, tmp_path):
    fmt, killer = "nvfp4:rounding=stochastic:seed=7", Killer(client)
    local = tc.checkpoint.convert(large, tmp_path / "local", fmt)
    spread = tc.checkpoint.convert(
        large, tmp_path / "spread", fmt, scheduler=client, progress=killer
    )
    killer.assert_it_died()
    assert spread == local
    assert files_of(tmp_path / "spread") == files_of(tmp_path / "local")


def test_a_report_survives_a_killed_worker(client, large):
    formats, killer = "hif8:channel,hif4", Killer(client)
    spread = tc.checkpoint.report(large, formats, scheduler=client, progress=killer)
    killer.assert_it_died()
    assert spread == tc.checkpoint.report(large, formats)


def test_the_commands_take_an_address_and_relative_paths(client, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spread = ("--scheduler", client.scheduler.address)
    assert tilecast("report", "model", "--json", *spread) == tilecast("report", "model", "--json")
    assert tilecast("convert", "model", "a", "--to", "int4:channel", *spread).status == 0
    assert tilecast("convert", "model", "b", "--to", "int4:channel").status == 0
    assert files_of(tmp_path / "a") == files_of(tmp_path / "b")


def test_other_tools_layouts_are_read_written_and_compared(client, llama, tmp_path):
    fp8 = layouts.save_model(tmp_path / "fp8", **layouts.block_fp8()[0])
    for source, fmt, target in [
        (fp8, "mxfp8", "msmodelslim"),
        (llama, "nvfp4", "compressed-tensors"),
    ]:
        local, spread = tmp_path / f"{fmt}-local", tmp_path / f"{fmt}-spread"
        tc.checkpoint.convert(source, local, fmt, target=target)
        tc.checkpoint.convert(source, spread, fmt, target=target, scheduler=client)
        assert files_of(spread) == files_of(local)
        assert tc.checkpoint.verify(spread, local, scheduler=client)
    explanation = tc.checkpoint.explain(llama, spread, scheduler=client)
    assert explanation and explanation.findings[0].recipe == "nvfp4"


def test_a_workers_error_arrives_as_it_is(client, source, out, monkeypatch):
    monkeypatch.setattr(tc, "__version__", "0.0")
    with pytest.raises(tc.Error, match="install the same version"):
        tc.checkpoint.convert(source, out, "hif8", scheduler=client)
    assert not out.exists()


def test_a_lost_cluster_leaves_nothing(client, large, tmp_path):
    own = type(client)(client.scheduler.address, set_as_default=False)
    with own, pytest.raises(tc.Error, match="did not finish"):
        tc.checkpoint.convert(
            large, tmp_path / "new", "mxfp4", scheduler=own, progress=lambda *_: own.close()
        )
    assert list(tmp_path.iterdir()) == [large]


def test_a_lazy_array_on_the_cluster(client):
    import dask.array

    x, options = weights((40, 30)), {"rounding": "stochastic", "seed": 1}
    result = tc.convert(dask.array.from_array(x, 16), "hif8", **options).compute(scheduler=client)
    assert np.array_equal(result.codes, tc.convert(x, "hif8", **options).codes)
    assert result.flags == tc.Flags.NX


def test_a_scheduler_that_is_not_there(source):
    dask = pytest.importorskip("dask")
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        silent.bind(("127.0.0.1", 0))  # ours, and not listening
        for address in (f"tcp://127.0.0.1:{silent.getsockname()[1]}", "", "nonsense://"):
            result = tilecast("report", source, "--scheduler", address)
            assert result.status == 2 and "cannot reach a Dask scheduler" in result.err


def test_the_default_needs_no_dask(source, out):
    program = f"""
import sys
sys.modules.update(dask=None, distributed=None, matplotlib=None)
import tilecast as tc
tc.checkpoint.convert({str(source)!r}, {str(out)!r}, "mxfp4")
tc.checkpoint.report({str(out)!r}, "hif8")
tc.checkpoint.report({str(out)!r}, "hif8", scheduler="anything")
"""
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert "line 7" in result.stderr and "pip install distributed" in result.stderr
