"""The causes that `explain` knows, and the check that a reported one does what it says."""

import shlex
from pathlib import Path

from support.command import tilecast
from tilecast.golden.causes.catalog import ENTRIES
from tilecast.golden.causes.cause import Cause

CAUSES = [entry for entry in ENTRIES if isinstance(entry, Cause)]


def reproduced(cause):
    """The bytes that the command of a cause writes. The cause is as `--json` prints it."""
    outcome = tilecast(*shlex.split(cause["command"])[1:])
    assert outcome.status == 0, outcome.err
    written = "reproduced/golden.bin" if " generate " in cause["command"] else "reproduced.bin"
    return Path(written).read_bytes()


def check_pasted_back(command, cause, dump):
    """With the cause's options the command passes, and the cause's own command writes the dump."""
    assert tilecast(*command, *cause["options"]).status == 0
    assert reproduced(cause) == Path(dump).read_bytes()
