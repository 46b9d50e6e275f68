"""The tutorial's commands run, and print what it shows."""

import re
import shlex

from support.command import tilecast
from support.shared import ROOT


def test_the_tutorial_shows_what_its_commands_print():
    page = (ROOT / "docs" / "tutorial.md").read_text()
    namespace, printed, compared = {}, None, 0
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(block, namespace)
        elif language == "sh":
            outcome = tilecast(*shlex.split(block, comments=True)[1:])
            assert outcome.status == ("# exits 1" in block), outcome.err
            printed = outcome.out
        else:
            assert printed == block
            compared += 1
    assert compared == 4
