"""aclnnTransQuantParamV3 in the vendor's two phases, which return a status and raise nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilecast.ascend.quant_param import Packing, plan
from tilecast.ascend.status import Status, StatusError, as_status, require
from tilecast.ops.creation import Values


class Executor:
    """A checked call that `execute` can run once."""

    def __init__(self, packing: Packing) -> None:
        self._pending = [packing]


class Prepared(NamedTuple):
    status: Status
    workspace_size: int  # the model needs none
    executor: Executor | None  # None unless the status is SUCCESS


def get_workspace_size(
    scale: Values,
    offset: Values,
    round_mode: int,
    out: Any,
    *,
    device: str = "950",
    storage_format: str | Sequence[str] = "ND",
    allow_nonfinite: bool = False,
) -> Prepared:
    """aclnnTransQuantParamV3GetWorkspaceSize: checks shapes and types, and touches no data.

    They are those of `trans_quant_param`, whose error says in words why a call is refused.
    """
    try:
        require(scale=scale, out=out)
        with as_status():
            packing = plan(scale, offset, round_mode, out, device, storage_format, allow_nonfinite)
    except StatusError as error:
        return Prepared(error.status, 0, None)
    return Prepared(Status.SUCCESS, 0, Executor(packing))


def execute(executor: Executor | None) -> Status:
    """The second phase: reads the arrays as they are now, checks their values, and fills `out`."""
    if executor is None:
        return Status.PARAM_NULLPTR
    if not isinstance(executor, Executor) or not executor._pending:
        return Status.PARAM_INVALID
    try:
        with as_status():
            executor._pending.pop().run()
    except StatusError as error:
        return error.status
    return Status.SUCCESS
