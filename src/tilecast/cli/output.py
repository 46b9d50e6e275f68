"""Results on standard output."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence

from tilecast._support.escaping import printable


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def print_long_json(facts: Mapping[str, object], **lists: Iterable[list[str]]) -> None:
    """Prints as `print_json` does, but takes long lists in pieces. No piece may be empty."""
    write, between = sys.stdout.write, ",\n    "
    write(json.dumps(facts, indent=2, allow_nan=False).removesuffix("\n}"))
    for key, pieces in lists.items():
        write(f',\n  "{key}": [')
        before, end = between[1:], "]"
        for piece in pieces:
            write(before + json.dumps(piece, separators=(between, ":"))[1:-1])
            before, end = between, "\n  ]"
        write(end)
    write("\n}\n")


def print_table(rows: Sequence[Sequence[object]], indent: str = "") -> None:
    """Prints aligned columns. They are never wrapped or cut, so other programs can read them."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())
