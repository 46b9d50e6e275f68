"""Whole models in safetensors files: measuring formats on them, converting and reading them."""

from tilecast.checkpoint.converting import Summary, convert
from tilecast.checkpoint.loading import load
from tilecast.checkpoint.reporting import report
from tilecast.checkpoint.results import Report, Result
from tilecast.checkpoint.statistics import Statistics

__all__ = ["Report", "Result", "Statistics", "Summary", "convert", "load", "report"]
