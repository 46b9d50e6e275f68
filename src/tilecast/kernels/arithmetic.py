"""The kernel of IEEE 754 division."""

from functools import lru_cache, partial

from tilecast.engine import Kernel
from tilecast.formats import BinaryFormat
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core.arithmetic import divide
from tilecast.plans.arithmetic import Arithmetic


@lru_cache(maxsize=CACHED_KERNELS)
def division_kernel(plan: Arithmetic) -> Kernel:
    fmt, mode, flush = plan.source, plan.rounding, plan.flush_subnormals
    assert isinstance(fmt, BinaryFormat)
    return Kernel(partial(divide, fmt=fmt, mode=mode, flush=flush), [port(fmt)] * 2, [port(fmt)])
