"""The stored data from which allocations are computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from app.domain.observations import ObservationBatch, RecommendedBudgets
from app.domain.restatements import RestatementArray, create_empty_restatements


@dataclass(frozen=True)
class CampaignRecords:
    """The observations, restatements and served recommendations of a set of campaigns."""

    observations: ObservationBatch = field(default_factory=ObservationBatch.create_empty)
    restatements: RestatementArray = field(default_factory=create_empty_restatements)
    # Keyed by campaign id. Each sequence is sorted oldest first.
    recommended_budgets: Mapping[str, Sequence[RecommendedBudgets]] = field(default_factory=dict)
