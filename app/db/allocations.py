"""Read queries for served allocations. A revision's `document` is the exact JSON served."""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import (
    Connection,
    Date,
    Select,
    case,
    func,
    literal_column,
    select,
    true,
    tuple_,
    union_all,
)

from app.db.expressions import (
    CAMPAIGN_DATES,
    LATEST_PRIOR_OBSERVATION,
    build_campaign_date_parameters,
    build_keyset_tuple,
)
from app.db.tables import allocations, campaigns, models
from app.domain.goals import DateRange
from app.domain.observations import AD_LINE_BUDGET_DTYPE, HISTORY_WINDOW_DAYS, RecommendedBudgets

_SETTINGS_REVISION = (
    select(models.c.revision)
    .where(models.c.objective == campaigns.c.objective)
    .correlate_except(models)
    .scalar_subquery()
)
# Writes invalidate an allocation by clearing `current`. A change of model settings affects every
# campaign of the objective, so it is detected by comparing settings revisions instead.
ALLOCATION_IS_VALID = allocations.c.current & (
    allocations.c.settings_revision == func.coalesce(_SETTINGS_REVISION, literal_column("0"))
)


class LatestRevision(NamedTuple):
    """The newest revision served for a campaign and date."""

    revision: int = 0  # 0 if none was served
    document: str | None = None  # None unless the revision is still valid


class ServedRevision(NamedTuple):
    """One entry in a campaign's history of served allocations."""

    date: dt.date
    revision: int
    served_at: dt.datetime
    is_valid: bool
    document: str


def _select_latest_revisions() -> Select[int, int, str]:
    latest_revision = (
        select(
            allocations.c.revision,
            case((ALLOCATION_IS_VALID, allocations.c.document)).label("document"),
        )
        .join_from(allocations, campaigns)
        .where(allocations.c.campaign_key == CAMPAIGN_DATES.c.key)
        .where(allocations.c.date == CAMPAIGN_DATES.c.date)
        .order_by(allocations.c.revision.desc())
        .limit(literal_column("1"))
        .lateral()
    )
    query = select(CAMPAIGN_DATES.c.key, latest_revision.c.revision, latest_revision.c.document)
    return query.join_from(CAMPAIGN_DATES, latest_revision, true())


def _select_recommended_budgets(
    *conditions: Any, from_clause: Any = CAMPAIGN_DATES
) -> Select[int, dt.date, bytes]:
    """Select the revisions that were served before their day ended, and so may have been applied.

    The ORDER BY also makes Postgres use the index for each campaign key.
    """
    revisions = (
        select(allocations.c.date, allocations.c.amounts)
        .where(
            allocations.c.campaign_key == CAMPAIGN_DATES.c.key,
            allocations.c.served_before_day_end,
            *conditions,
        )
        .order_by(allocations.c.date, allocations.c.revision)
        .correlate_except(allocations)
        .lateral()
    )
    return select(CAMPAIGN_DATES.c.key, revisions.c.date, revisions.c.amounts).join_from(
        from_clause, revisions, true()
    )


def _select_recent_recommended_budgets() -> Select[int, dt.date, bytes]:
    previous_date = (CAMPAIGN_DATES.c.date - 1).cast(Date)
    latest_observation_date = LATEST_PRIOR_OBSERVATION.c.date
    observed_range = select(
        (latest_observation_date - HISTORY_WINDOW_DAYS).label("after_date"),
        latest_observation_date.label("last_date"),
    )
    unobserved_range = select(
        func.greatest(latest_observation_date, previous_date - HISTORY_WINDOW_DAYS), previous_date
    )
    date_ranges = union_all(
        observed_range.correlate(LATEST_PRIOR_OBSERVATION),
        unobserved_range.correlate(LATEST_PRIOR_OBSERVATION, CAMPAIGN_DATES),
    ).lateral()
    return _select_recommended_budgets(
        allocations.c.date > date_ranges.c.after_date,
        allocations.c.date <= date_ranges.c.last_date,
        from_clause=CAMPAIGN_DATES.join(LATEST_PRIOR_OBSERVATION, true()).join(date_ranges, true()),
    )


_SELECT_LATEST_REVISIONS = _select_latest_revisions()
_SELECT_RECENT_BUDGETS = _select_recent_recommended_budgets()
_SELECT_BUDGETS_ON_DATE = _select_recommended_budgets(allocations.c.date == CAMPAIGN_DATES.c.date)
_SELECT_BUDGETS_FROM_DATE = _select_recommended_budgets(allocations.c.date >= CAMPAIGN_DATES.c.date)


def load_latest_revisions(
    connection: Connection, date_by_key: Mapping[int, dt.date]
) -> dict[int, LatestRevision]:
    """Return the latest revision for each campaign key on its date in `date_by_key`."""
    rows = connection.execute(
        _SELECT_LATEST_REVISIONS, build_campaign_date_parameters(date_by_key.items())
    )
    revision_by_key = {key: LatestRevision(revision, document) for key, revision, document in rows}
    return dict.fromkeys(date_by_key, LatestRevision()) | revision_by_key


def load_recent_recommended_budgets(
    connection: Connection, date_by_key: Mapping[int, dt.date]
) -> dict[int, list[RecommendedBudgets]]:
    """Return the recommended budgets that precede each campaign's date, by campaign key.

    They cover the campaign's history window, and the days between that window and its date in
    `date_by_key` (at most the last HISTORY_WINDOW_DAYS of those).
    """
    return _group_budgets_by_campaign(
        connection.execute(
            _SELECT_RECENT_BUDGETS, build_campaign_date_parameters(date_by_key.items())
        ).all()
    )


def load_recommended_budgets_on_dates(
    connection: Connection, campaign_dates: Collection[tuple[int, dt.date]]
) -> dict[int, list[RecommendedBudgets]]:
    """Return the recommended budgets for (campaign key, date) pairs, by campaign key.

    Each date's revisions are ordered oldest first.
    """
    return _group_budgets_by_campaign(
        connection.execute(_SELECT_BUDGETS_ON_DATE, build_campaign_date_parameters(campaign_dates))
    )


def load_distinct_served_budgets(
    connection: Connection, date_range_by_key: Mapping[int, DateRange]
) -> dict[int, set[float]]:
    """Return the distinct budgets served within each campaign's date range, by ad line key.

    Only revisions that were served before their day ended count.
    """
    first_dates = [(key, date_range.first_date) for key, date_range in date_range_by_key.items()]
    budgets_by_ad_line_key = defaultdict(set)
    for key, date, amounts in connection.execute(
        _SELECT_BUDGETS_FROM_DATE, build_campaign_date_parameters(first_dates)
    ):
        if date <= date_range_by_key[key].last_date:
            for ad_line_key, budget in np.frombuffer(amounts, AD_LINE_BUDGET_DTYPE).tolist():
                budgets_by_ad_line_key[ad_line_key].add(budget)
    return budgets_by_ad_line_key


def list_model_versions_in_use(connection: Connection, objective: str, since: dt.date) -> list[int]:
    """Return the model versions used by valid allocations dated `since` or later."""
    campaign_versions = (
        select(allocations.c.model_version)
        .where(allocations.c.campaign_key == campaigns.c.key, allocations.c.date >= since)
        .where(ALLOCATION_IS_VALID)
        .distinct()
        .correlate(campaigns)
        .lateral()
    )
    query = select(campaign_versions.c.model_version).join_from(
        campaigns, campaign_versions, true()
    )
    return list(connection.scalars(query.where(campaigns.c.objective == objective).distinct()))


def list_served_revisions(
    connection: Connection, campaign_key: int, before: tuple[dt.date, int] | None, limit: int
) -> list[ServedRevision]:
    """Return a campaign's revisions, newest first, that precede the (date, revision) `before`."""
    date, revision = allocations.c.date, allocations.c.revision
    query = (
        select(
            date, revision, allocations.c.created_at, ALLOCATION_IS_VALID, allocations.c.document
        )
        .join_from(allocations, campaigns)
        .where(allocations.c.campaign_key == campaign_key)
        .order_by(date.desc(), revision.desc())
        .limit(limit)
    )
    if before:
        query = query.where(tuple_(date, revision) < build_keyset_tuple(*before))
    return [ServedRevision(*row) for row in connection.execute(query)]


def _group_budgets_by_campaign(
    rows: Iterable[tuple[int, dt.date, bytes]],
) -> dict[int, list[RecommendedBudgets]]:
    budgets_by_key = defaultdict(list)
    for key, date, amounts in rows:
        budgets_by_key[key].append(
            RecommendedBudgets(date, np.frombuffer(amounts, AD_LINE_BUDGET_DTYPE))
        )
    return budgets_by_key
