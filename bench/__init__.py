"""Speed and memory, as ratios to peers measured in the same run."""

import os

# NumPy, and so tilecast, asks for huge pages. Without them torch would mostly time its page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# No figure depends on an earlier run. The suite `first_calls` has a cache of its own.
os.environ["TILECAST_CACHE"] = "off"
