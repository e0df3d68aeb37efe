"""Loading or compiling every JIT function ahead of the first request that needs it."""

import datetime as dt
from decimal import Decimal

import numpy as np

from app import jit
from app.domain.campaign import AdLine, Campaign
from app.domain.campaign_records import CampaignRecords
from app.domain.errors import BanditError
from app.domain.goals import Group
from app.domain.model import ModelSettings
from app.domain.observations import ObservationBatch
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.dataset import Dataset

ALLOCATION_DATE = dt.date(2020, 2, 1)
HISTORY_DAYS = 14


def populate_jit_cache() -> None:
    """Compile every JIT function into the disk cache, or raise BanditError if it is read-only."""
    warm_up_jit()
    if jit.uncached_function_names:
        raise BanditError(
            "The compiled functions could not be cached: neither the installation directory nor "
            "the home directory is writable. Run this as the installation's owner, or set "
            "NUMBA_CACHE_DIR."
        )


def warm_up_jit() -> None:
    """Fit and allocate a synthetic campaign that calls every JIT function.

    That takes sparse conversions, an objective with conversion delay, and a group.
    """
    ad_lines = tuple(
        AdLine(platform, attributes={"platform": platform}, key=key)
        for key, platform in enumerate(("google", "meta"))
    )
    campaign = Campaign(
        "warm-up",
        Decimal(100),
        ad_lines,
        objective="conversions",
        groups=(Group("platform", "meta", min_share=0.2),),
    )
    row_indices = np.arange(len(ad_lines) * HISTORY_DAYS)
    spend = (40 + row_indices % 5).astype(np.float64)
    observations = ObservationBatch.from_columns(
        ad_line_key=row_indices // HISTORY_DAYS,
        date_ordinal=ALLOCATION_DATE.toordinal() - HISTORY_DAYS + row_indices % HISTORY_DAYS,
        reward=(row_indices % 3).astype(np.float64),
        spend=spend,
        budget=spend,
        clicks=spend,
    )
    dataset = Dataset([campaign], CampaignRecords(observations))
    list(
        dataset.compute_allocations(
            [AllocationRequest(campaign, ALLOCATION_DATE)], dataset.fit_model(ModelSettings())
        )
    )
