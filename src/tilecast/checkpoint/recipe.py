"""`describe_scaling` is in plans/scaling.py."""

from tilecast.plans.scaling import describe_scaling as describe_scaling
