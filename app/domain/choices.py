"""Enumerated values of settings and API fields, and the defaults of the change limits."""

from typing import Literal

WorkingModel = Literal["linear", "gp", "nn"]
LineEffects = Literal["smooth", "independent"]
# The values of an allocation's `limited_by` field.
LimitName = Literal[
    "dates", "paused", "stopped", "held", "min_budget", "max_budget", "min_if_funded", "group",
    "max_daily_change",
]  # fmt: skip
# The limits under which an ad line does not run.
INACTIVE_LIMIT_NAMES: tuple[LimitName, ...] = ("dates", "paused", "stopped")
ExperimentArm = Literal["bandit", "control", "both"]
ExperimentDesign = Literal["pairs", "alternating"]
ControlStrategy = Literal["current", "even"]

DEFAULT_MAX_DAILY_CHANGE = 0.5  # fraction of the larger of the previous budget and an even share
DEFAULT_MIN_CHANGE = 0.05  # fraction of the previous budget
