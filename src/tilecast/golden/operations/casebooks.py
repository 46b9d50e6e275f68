"""The casebook of every operation. One that has no module here gets the general one."""

from dataclasses import replace

from tilecast._support.arguments import choose
from tilecast.ascend.records import ON_DEVICE
from tilecast.ascend.sums import COL_SUM, ROW_SUM
from tilecast.golden.job import Casebook
from tilecast.golden.operations import convert, divide, fixpipe, fma, functions, quantize, sums
from tilecast.golden.operations.general import general_casebook
from tilecast.ops.registry import OPERATIONS

_OWN = {module.CASEBOOK.operation: module.CASEBOOK for module in (convert, quantize, divide, fma)}
_OWN |= {book.operation: book for book in functions.CASEBOOKS}
CASEBOOKS = {name: _OWN.get(x) or general_casebook(x) for name, x in OPERATIONS.items()}
for _name, (_first, *_others) in ON_DEVICE.items():
    CASEBOOKS[_name] = _book = replace(CASEBOOKS[_name], on_device=_first)
    for _other in _others:
        CASEBOOKS[_other.name] = replace(_book, on_device=_other, device_only=True, command=None)
CASEBOOKS["fixpipe"] = fixpipe.CASEBOOK
CASEBOOKS["sum"] = replace(sums.CASEBOOK, on_device=ROW_SUM)
for _other in (ROW_SUM, COL_SUM):
    CASEBOOKS[_other.name] = replace(sums.CASEBOOK, on_device=_other, device_only=True)

# The vendor's instructions have the first three letters for a name.
_SHORT = {name[:3]: book for name, book in CASEBOOKS.items() if len(book.roles) == 2}


def get_casebook(name: object) -> Casebook:
    return choose(name, CASEBOOKS | _SHORT, "operation", ", ".join([*CASEBOOKS, "matmul"]))
