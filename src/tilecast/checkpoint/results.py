"""`for_json` is in statistics.py."""

from tilecast.checkpoint.statistics import for_json as for_json
