"""The command, as a process of its own."""

import gc
import sys


def start() -> None:
    """What is imported lives to the end, so the collector is spared it, now and at the exit."""
    gc.disable()
    from tilecast.cli.app import command_module, command_names, main

    for name in set(sys.argv[1:2]).intersection(command_names()):
        command_module(name)
    gc.freeze()
    gc.enable()
    main()


if __name__ == "__main__":
    start()
