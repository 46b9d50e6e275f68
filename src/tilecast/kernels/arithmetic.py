"""The kernel of IEEE 754 division."""

from functools import lru_cache, partial

from tilecast.control import Rounding
from tilecast.engine import Kernel
from tilecast.formats import BinaryFormat
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.convert import port
from tilecast.kernels.core.arithmetic import divide


@lru_cache(maxsize=CACHED_KERNELS)
def division_kernel(fmt: BinaryFormat, mode: Rounding, flush: bool) -> Kernel:
    return Kernel(partial(divide, fmt=fmt, mode=mode, flush=flush), [port(fmt)] * 2, [port(fmt)])
