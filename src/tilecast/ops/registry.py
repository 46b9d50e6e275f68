"""Every operation, by name."""

from tilecast.ops import arithmetic, convert, functions, quantize
from tilecast.ops.operation import Operation

# Where no operation is named, the first that takes the given inputs and options is meant.
OPERATIONS = {
    record.name: record
    for module in (convert, quantize, arithmetic, functions)
    for record in vars(module).values()
    if isinstance(record, Operation)
}
