"""A sweep's key changes with what its verdict depends on, and with nothing else."""

import importlib
from functools import partial

import pytest

import tilecast as tc
from proof import catalog, sixteen, sources
from proof.journal import Journal, Sweep, key_of, run_with_key
from proof.judge import MismatchError, try_operation
from tilecast.engine.llvm import executor, loop

TRIAL = partial(try_operation, "convert", "fp16", ["rtp"], format="fp32", saturate=False)
SWEEP = Sweep(partial(sixteen.sweep, "fp16", "fp32", "rtp", False, 1001), TRIAL)
JUDGE = '''
"""A judge."""
from proof_sample.helpers import used, unused
TABLE = {}
TABLE[1] = 2
def sweep():
    return used(TABLE)  # a comment
def other():
    return unused()
'''
HELPERS = "LIMIT = 3\ndef used(x):\n    return LIMIT\ndef unused():\n    return 4\n"


def test_a_run_is_found_again_under_its_key(tmp_path):
    count, key = run_with_key(SWEEP)
    Journal(tmp_path / "journal").add(key, "a name", count, 0.1)
    with (tmp_path / "journal").open("a") as stream:
        stream.write("cut\toff\t12")
    assert Journal(tmp_path / "journal").counts == {key_of(SWEEP): 66}


def test_generated_code_and_arguments_count(monkeypatch):
    keys = [key_of(SWEEP), key_of(SWEEP._replace(run=partial(SWEEP.run, stride=7)))]
    monkeypatch.setattr(loop, "_PREFETCH_BYTES", 12345)
    keys.append(key_of(SWEEP))
    monkeypatch.setattr(executor, "_MASK_ALL_EXCEPTIONS", 0x9F80)
    assert len({*keys, key_of(SWEEP)}) == 4


def test_a_trial_that_misses_a_loop_is_an_error():
    sweep = partial(sixteen.sweep, "fp16", "tf32", "rto", True, 1001)
    trial = partial(tc.convert, tc.from_codes([1], "fp16"), "tf32", rounding="rto", saturate=True)
    with pytest.raises(MismatchError, match="leaves out a loop"):
        run_with_key(Sweep(sweep, trial))


def test_sweeps_have_keys_of_their_own():
    sweeps = list(catalog.sweeps().values())[::97]
    assert len({key_of(sweep) for sweep in sweeps}) == len(sweeps)


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("LIMIT = 3", "LIMIT = 5", True),
        ("TABLE[1] = 2", "TABLE[1] = 6", True),
        ("used(TABLE)", "-used(TABLE)", True),
        ("return 4", "return 7", False),
        ("used, unused", "used", False),
        ("A judge.", "Another text.", False),
        ("a comment", "another", False),
    ],
)
def test_only_the_source_that_a_judge_reaches_counts(old, new, counts, tmp_path, monkeypatch):
    (tmp_path / "proof_sample").mkdir()
    monkeypatch.syspath_prepend(tmp_path)

    def digest(old, new):
        for name, text in (("judge", JUDGE), ("helpers", HELPERS)):
            (tmp_path / "proof_sample" / f"{name}.py").write_text(text.replace(old, new))
        importlib.invalidate_caches()
        return importlib.reload(sources).source_digest(("proof_sample.judge", "sweep"))

    assert (digest(old, old) != digest(old, new)) == counts
