"""Whole models in safetensors files: measuring, converting, reading and comparing them."""

from tilecast._support.guesses import publish
from tilecast.checkpoint.comparing.explaining import Explanation, explain
from tilecast.checkpoint.comparing.verifying import Comparison, verify
from tilecast.checkpoint.converting import Summary, convert
from tilecast.checkpoint.loading import load
from tilecast.checkpoint.reporting import Report, Result, report
from tilecast.checkpoint.statistics import Statistics

__all__ = [
    "Comparison",
    "Explanation",
    "Report",
    "Result",
    "Statistics",
    "Summary",
    "convert",
    "explain",
    "load",
    "report",
    "verify",
]

publish(globals())
