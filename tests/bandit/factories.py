"""Factories for the optimizer's inputs."""

from dataclasses import replace

import numpy as np

from app.bandit.optimization.hard_constraints import HardConstraints
from app.bandit.preprocessing.allocation_state import AllocationState

UNBOUNDED_STEPS = 10**9


def make_constraints(ad_line_count, total_steps, **overrides):
    """Return constraints that by default have a budget step of 1 and every step on the grid."""
    zeros = np.zeros(ad_line_count, dtype=np.int64)
    defaults = HardConstraints(
        total_steps=total_steps,
        budget_step=1.0,
        grid_size=total_steps,
        min_steps=zeros,
        max_steps=zeros + UNBOUNDED_STEPS,
        min_if_funded=zeros,
        is_paused=zeros > 0,
        max_daily_change=0.5,
        spend_all=True,
    )
    # Indexing with `()` unwraps a scalar from its 0-d array, and leaves other arrays unchanged.
    return replace(defaults, **{name: np.array(value)[()] for name, value in overrides.items()})


def make_allocation_state(previous_budget):
    """Return an established campaign's state. A `previous_budget` of 0 marks a cold start."""
    previous_budget = np.array(previous_budget, float)
    all_false = np.zeros(len(previous_budget), dtype=bool)
    shares = previous_budget / previous_budget.sum()
    return AllocationState(
        is_cold_start=previous_budget == 0,
        min_learning_share=0 * shares,
        is_frozen=all_false,
        can_unfreeze=all_false,
        max_recent_share=shares,
        previous_budget=previous_budget,
        is_established=True,
    )
