"""`Preset` is in plans/scaling.py."""

from tilecast.plans.scaling import Preset as Preset
