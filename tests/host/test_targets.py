"""The engine generates vector code for other CPUs than this one."""

import itertools
import json
import random

import pytest
from support.edges import edge_codes
from support.judge import check_conversion
from support.operations import fingerprints
from support.process import run_python

import tilecast as tc
from tilecast.engine import cache

llvm = pytest.importorskip("llvmlite.binding")

from tilecast.engine.llvm import compiler  # noqa: E402

AVX2 = "+avx2,+fma,+f16c"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512vbmi"
# triple, CPU, features, and a register that its vector code must use
# The sample takes the first and third, which a usual host does not run.
TARGETS = {
    "AArch64": ("aarch64-unknown-linux-gnu", "generic", "+neon", "\tv"),
    "AVX2": ("x86_64-unknown-linux-gnu", "haswell", AVX2, "%ymm"),
    "AVX-512": ("x86_64-unknown-linux-gnu", "znver4", AVX512, "%zmm"),
    "baseline x86-64": ("x86_64-unknown-linux-gnu", "x86-64", "", "%xmm"),
}


@pytest.fixture(scope="module")
def kernels():
    """Every kernel that the operations run, with the kinds of its operands."""
    from tilecast.engine import dispatch

    seen, select = {}, dispatch.select_executable

    def recording(kernel, accesses, element_flags, *work):
        seen[kernel] = (accesses, element_flags)
        return select(kernel, accesses, element_flags, *work)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "select_executable", recording)
        patch.setenv("TILECAST_ENGINE", "numpy")  # or a repeated call would pass this by
        fingerprints()
    assert len(seen) > 20
    return seen


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.sweep(every=2)
def test_every_kernel_compiles(name, kernels):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    *description, register = TARGETS[name]
    target = compiler.Target(*description)
    try:
        machine = target.machine()
    except RuntimeError as error:
        pytest.skip(f"this build of LLVM lacks the target: {error}")
    for kernel, (accesses, element_flags) in kernels.items():
        text, _ = compiler.loop_text(kernel, accesses, element_flags, target)
        assert register in machine.emit_assembly(target.parse(text, machine))


@pytest.mark.parametrize("name", ["AVX2", "AArch64"])
def test_float_routes_are_taken_on_x86_alone(name, kernels):
    target = compiler.Target(*TARGETS[name][:3])
    texts = [
        compiler.loop_text(kernel, accesses, False, target)[0]
        for kernel, (accesses, _) in kernels.items()
        if kernel.float_route
    ]
    assert {"constrained" in text for text in texts} == {name == "AVX2"}


def test_kernels_with_one_name_in_the_cache_have_the_same_code(kernels):
    target = compiler.Target(*TARGETS["AVX2"][:3])
    names = {kernel: repr(cache.describe(kernel, {})) for kernel in kernels}
    for a, b in itertools.combinations(kernels, 2):
        if names[a] == names[b]:
            assert len({compiler.loop_text(x, *kernels[a], target) for x in (a, b)}) == 1


def test_avx2_code_gives_the_same_bits_on_a_cpu_that_has_more():
    if not compiler.host_target(baseline=False).has("avx512vbmi"):
        pytest.skip("every other test runs the code that this CPU has")
    program = f"""
        from support.operations import *
        from tilecast.engine.llvm import compiler
        compiler.host_target = lambda baseline: compiler.Target(*{TARGETS["AVX2"][:3]})
        print_fingerprints()
    """
    assert json.loads(run_python(program, TILECAST_ENGINE="llvm").stdout) == fingerprints()


def test_conversions_on_the_baseline_cpu_equal_the_exact_model(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm-baseline")
    rng = random.Random(8)
    pairs = rng.sample(list(itertools.product(tc.FORMATS, repeat=2)), 40)
    for source, destination in pairs + [("fp32", fmt) for fmt in tc.FORMATS[:15]]:
        options = {"rounding": rng.choice(list(tc.Rounding)), "saturate": rng.random() < 0.5}
        check_conversion(edge_codes(source, destination), source, destination, **options)
