"""Every cause that has a fixed name, of any operation."""

from tilecast.golden.causes.catalog import ENTRIES
from tilecast.golden.causes.cause import Cause

CAUSES = [entry for entry in ENTRIES if isinstance(entry, Cause)]
