"""Background runs: model refits, and plans that compute all campaigns' allocations."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal

RunKind = Literal["refit", "plan"]
RunState = Literal["queued", "running", "done", "failed"]

ACTIVE_RUN_STATES: tuple[RunState, ...] = ("queued", "running")
TERMINAL_RUN_STATES: tuple[RunState, ...] = ("done", "failed")


@dataclass(frozen=True)
class Run:
    """A refit or a plan, and its current state."""

    key: int
    kind: RunKind
    # For a refit, the objective. For a plan, the date, or "" for each campaign's local tomorrow.
    subject: str
    state: RunState
    error: str | None
    fingerprint: str | None  # identifies the data and settings that a refit read
    created_at: dt.datetime
