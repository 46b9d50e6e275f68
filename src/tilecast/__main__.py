"""The command, as a process of its own."""

import gc
import sys


def start() -> None:
    """Imports with the garbage collector off, since modules live until the exit anyway."""
    gc.disable()
    from tilecast.cli.app import command_names, load_command, main

    for name in set(sys.argv[1:2]).intersection(command_names()):
        load_command(name)
    gc.freeze()
    gc.enable()
    main()


if __name__ == "__main__":
    start()
