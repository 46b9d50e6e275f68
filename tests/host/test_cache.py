"""Machine code on disk makes a second process quick, and can never change a bit."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from pathlib import Path

import pytest
from support.operations import fingerprint, fingerprints, patterns
from support.process import run_python

import tilecast as tc
from tilecast.engine import Kernel, Port, cache
from tilecast.engine.llvm.executor import scalar_code
from tilecast.engine.llvm.scalar import Function
from tilecast.kernels.convert import conversion_kernel
from tilecast.plans.conversion import resolve_conversion

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the cache")
SIZE = 1 << 18
SCRIPT = f"""
import os
from support.operations import *
x = patterns("fp32", size={SIZE})
print(*{{fingerprint(tc.convert(x, "e4m3")) for _ in range(int(os.environ.get("CALLS", 5)))}})
print("llvmlite.binding" in sys.modules, "tilecast.engine.llvm.loop" in sys.modules)
"""


@pytest.fixture(scope="module")
def right():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILECAST_ENGINE", "numpy")
        return fingerprint(tc.convert(patterns("fp32", size=SIZE), "e4m3"))


@pytest.fixture(scope="module")
def compiles(right):
    """Runs the script in a new process, checks its bits, and returns whether it loaded LLVM."""

    def run(folder, preparation="", **environment):
        settings = {"TILECAST_CACHE": str(folder), "TILECAST_ENGINE": "", **environment}
        outcome = run_python(preparation + SCRIPT, **settings)
        bits, loaded, traced = outcome.stdout.split()
        assert (bits, outcome.stderr, traced) == (right, "", loaded)
        return loaded == "True"

    return run


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, compiles):
    folder = tmp_path_factory.mktemp("first") / "tilecast"
    assert compiles(folder)
    return folder


@pytest.fixture
def folder(first_run, tmp_path):
    return Path(shutil.copytree(first_run, tmp_path / "copy"))


@pytest.fixture
def name(tmp_path, monkeypatch):
    """The path of an entry that holds b"code", in this process's cache."""
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_host", lambda: b"a host")
    name = cache.name_of("a recipe")
    cache.write(name, b"code")
    assert cache.read(name) == b"code"
    return name


@pytest.mark.sweep
def test_every_operation_gives_the_same_bits_from_the_cache(tmp_path):
    program = "from support.operations import *; print_fingerprints()"
    settings = {"TILECAST_CACHE": str(tmp_path), "TILECAST_ENGINE": "llvm"}
    first = run_python(program, **settings)
    second = run_python(f"{program}; assert 'llvmlite.binding' not in sys.modules", **settings)
    assert json.loads(first.stdout) == json.loads(second.stdout) == fingerprints()


def test_the_default_folder_is_the_users_own(tmp_path, compiles):
    assert compiles("", HOME=str(tmp_path), XDG_CACHE_HOME="")
    assert not compiles("", XDG_CACHE_HOME=str(tmp_path / ".cache"))
    folder = tmp_path / ".cache" / "tilecast"
    assert {x.stat().st_mode & 0o777 for x in (folder, *folder.iterdir())} == {0o700, 0o600}


def test_a_short_script_is_compiled_only_when_it_runs_again(tmp_path, compiles):
    assert [compiles(tmp_path, CALLS="2") for _ in range(3)] == [False, True, False]


def test_a_longer_script_also_compiles_the_calls_that_it_put_off(tmp_path, compiles):
    another = f"import numpy, tilecast; tilecast.convert(numpy.ones({SIZE}, 'f4'), 'bf16')"
    assert [compiles(tmp_path, another, CALLS="4") for _ in range(2)] == [True, False]


def test_low_addresses_do_not_change_the_name_of_code(name):
    """Debian's and Ubuntu's interpreters keep their objects at such addresses."""
    for address in (0x400000, 0xC15F990, 0x7F0000001000):
        function = Function("address", 0)
        function.leave(address)
        code = scalar_code(function)
        assert ctypes.CFUNCTYPE(ctypes.c_uint64)(code.address("address"))() == address
    assert len(os.listdir(os.path.dirname(name))) == 2


def test_root_makes_no_folder_in_another_users_home(name, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    if os.getuid() == 0:
        os.chown(home, 1000, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    cache.write(str(home / ".cache" / "tilecast" / os.path.basename(name)), b"code")
    assert not list(home.iterdir())


def test_it_can_be_turned_off(tmp_path, compiles):
    assert not compiles("off", HOME=str(tmp_path), XDG_CACHE_HOME="")
    assert not list(tmp_path.iterdir())


def test_a_setting_that_is_not_a_path_is_refused(monkeypatch):
    monkeypatch.setenv("TILECAST_CACHE", "0")
    with pytest.raises(tc.ArgumentError, match="TILECAST_CACHE must be off or an absolute path"):
        cache.name_of("a recipe")


def test_damaged_files_are_replaced(folder, compiles):
    first, second = sorted(folder.iterdir())
    second.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:-100])
    assert compiles(folder)
    assert not compiles(folder)


def test_any_change_to_a_file_is_noticed(name):
    whole = Path(name).read_bytes()
    cut = [whole[:length] for length in range(len(whole))]
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(len(whole))]
    for content in (*cut, *flipped, whole + b"\0"):
        Path(name).write_bytes(content)
        assert cache.read(name) is None


@pytest.mark.parametrize("mode", [0o620, 0o602])
def test_what_others_can_write_is_not_used(name, mode):
    os.chmod(name, mode)
    os.chmod(os.path.dirname(name), mode | 0o100)
    assert (cache.read(name), cache.can_write(name)) == (None, False)


def test_what_another_user_owns_is_not_used(name, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert (cache.read(name), cache.can_write(name)) == (None, False)


def test_only_a_plain_file_is_read(name):
    os.rename(name, f"{name}.moved")
    os.symlink(f"{name}.moved", name)
    assert cache.read(name) is None
    os.unlink(name)
    os.mkfifo(name, 0o600)
    assert cache.read(name) is None


# Permissions do not bind root, so this refuses every write as a read-only disk does.
READ_ONLY = """
import os
real_open = os.open
def refusing(path, flags, *rest, **keywords):
    if flags & (os.O_WRONLY | os.O_RDWR):
        raise OSError(30, "Read-only file system")
    return real_open(path, flags, *rest, **keywords)
os.open = refusing
"""


def test_a_read_only_cache_is_read_and_a_failed_write_does_no_harm(folder, tmp_path, compiles):
    assert not compiles(folder, READ_ONLY + "os.access = lambda *_: False")
    assert compiles(tmp_path / "empty", READ_ONLY)
    assert not list((tmp_path / "empty").iterdir())


def test_nothing_is_compiled_early_if_it_cannot_be_kept(tmp_path, compiles):
    (tmp_path / "file").touch()
    assert not compiles(tmp_path / "file" / "cache")


ANOTHER_CPU = """
import builtins, io
real_open = builtins.open
def pretending(path, *rest, **keywords):
    is_cpu = path == "/proc/cpuinfo"
    return io.BytesIO(b"flags : sse2") if is_cpu else real_open(path, *rest, **keywords)
builtins.open = pretending
"""


def test_unlike_hosts_share_a_folder_but_no_code(folder, compiles):
    assert compiles(folder, ANOTHER_CPU)
    assert len(list(folder.iterdir())) == 4
    assert not compiles(folder)


@pytest.mark.sweep
def test_code_of_other_source_is_not_used(tmp_path, compiles):
    source = tmp_path / "source" / "tilecast"
    shutil.copytree(Path(tc.__file__).parent, source)
    copy = f"import sys; sys.path.insert(0, {str(source.parent)!r})"
    assert compiles(tmp_path / "cache", copy)
    assert not compiles(tmp_path / "cache", copy)
    (source / "kernels" / "narrowing.py").touch()
    assert compiles(tmp_path / "cache", copy)


def test_every_source_file_counts_and_must_be_older_than_the_import(tmp_path, monkeypatch):
    (tmp_path / "kernels").mkdir()
    (file := tmp_path / "kernels" / "a.py").write_text("1")
    monkeypatch.setattr(cache, "_PACKAGE", str(tmp_path))
    assert cache._host.__wrapped__() is None
    monkeypatch.setattr(cache, "IMPORTED_AT", 1 << 63)
    before = cache._host.__wrapped__()
    file.write_text("22")
    assert len({None, before, cache._host.__wrapped__()}) == 3


def test_many_processes_write_at_once(tmp_path, compiles):
    with ThreadPoolExecutor(4) as pool:
        assert any(list(pool.map(compiles, [tmp_path] * 4)))
    assert len(list(tmp_path.iterdir())) == 2
    assert not compiles(tmp_path)


def test_a_reader_sees_a_whole_file_while_others_replace_it(name):
    def write_and_read(number):
        cache.write(name, bytes([number]) * 100_000)
        return cache.read(name)

    with ThreadPoolExecutor(4) as pool:
        for content in pool.map(write_and_read, range(60)):
            assert content == content[:1] * 100_000


def test_the_size_is_bounded_and_other_files_stay(name, monkeypatch):
    monkeypatch.setattr(cache, "MOST_FILES", 10)
    (theirs := Path(name).with_name("notes.txt")).write_text("mine")
    for number in range(40):
        cache.write(cache.name_of(number), b"code")
        assert len(list(theirs.parent.iterdir())) <= 11
    cache.write(large := cache.name_of("large"), bytes(cache.MOST_FILE_BYTES))
    assert not os.path.exists(large)
    assert (theirs.read_text(), cache.read(cache.name_of(39))) == ("mine", b"code")


def test_kept_code_does_not_run_where_executable_memory_is_forbidden(folder, right):
    forbid = "import ctypes; a = map(ctypes.c_ulong, (1, 0, 0, 0))\n"
    forbid += "assert ctypes.CDLL(None).prctl(65, *a) == 0\n"  # PR_SET_MDWE
    if subprocess.run([sys.executable, "-c", forbid], capture_output=True, check=False).returncode:
        pytest.skip("PR_SET_MDWE needs Linux 6.3")
    outcome = run_python(forbid + SCRIPT, TILECAST_CACHE=str(folder), TILECAST_ENGINE="")
    assert outcome.stdout.split() == [right, "False", "False"]
    assert outcome.stderr.count("cannot allocate executable memory") == 1


def test_a_name_depends_on_every_option_and_not_on_a_formats_name(name):
    e4m3 = tc.get_format("e4m3")
    formats = "fp16", "bf16", "hif8", "s8", e4m3, replace(e4m3, bias=e4m3.bias + 1)
    plans = [
        resolve_conversion("fp32", fmt, mode, saturate, "ocp")
        for fmt in formats
        for mode in tc.Rounding
        for saturate in (False, True)
    ]
    names = [cache.name_of(conversion_kernel.__wrapped__(plan)) for plan in plans]
    assert len({None, *names}) == len(plans) + 1
    assert names == [cache.name_of(conversion_kernel.__wrapped__(plan)) for plan in plans]


def test_code_from_outside_tilecast_is_not_kept(name):
    e4m3 = tc.get_format("e4m3")
    own = type("Own", (type(e4m3),), {})(*(getattr(e4m3, x.name) for x in fields(e4m3)))
    assert cache.name_of(conversion_kernel(resolve_conversion("fp32", own))) is None
    assert cache.name_of(Kernel(lambda x: (x, x), [Port(8)], [Port(8)])) is None


def test_llvm_loads_the_code_where_the_loader_cannot(right):
    program = """
from tilecast.engine.llvm import loader
def refuse(*arguments):
    raise NotImplementedError
loader.LoadedCode = refuse
"""
    outcome = run_python(program + SCRIPT, TILECAST_ENGINE="llvm")
    assert (outcome.stdout.split()[0], outcome.stderr) == (right, "")
