"""`tilecast explain` on a dump and its golden alone."""

from collections.abc import Sequence

from tilecast.cli.options.files import overlay
from tilecast.cli.output import print_json
from tilecast.errors import ArgumentError
from tilecast.io.options import ReadOptions


def locate(
    files: Sequence[str],
    golden: str,
    types: Sequence[str | None],
    reading: ReadOptions,
    of_output: ReadOptions,
    json: bool,
) -> int:
    """Prints where misplaced values came from. `types` holds --format, --from and --to."""
    from tilecast.golden.locating import locate_sides
    from tilecast.golden.verifying.distinct import sides

    named = {name for name in types if name is not None}
    if len(files) != 1 or len(named) > 1:
        raise ArgumentError("with a golden, explain takes one output, one --format and no input")
    pair = sides(files[0], golden, overlay(reading, of_output), reading)
    result = locate_sides(*pair, min(named, default=None))
    if json:
        print_json(result.to_dict())
    else:
        print(result)
    return 0 if result else 1
