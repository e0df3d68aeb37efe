"""Validating and storing a batch of posted observations, and imputing their missing spend."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np
from sqlalchemy import Connection

from app.db import allocations, observations
from app.db.observations import ObservationRow
from app.domain.campaign import Campaign
from app.domain.errors import InvalidInputError
from app.domain.objective import OBJECTIVES
from app.domain.observations import Counts, ObservationBatch
from app.services.context import ServiceContext
from app.services.observations.upsert import IncomingObservations, upsert_observations
from app.services.unit_of_work import open_unit_of_work

AdLineDay = tuple[int, dt.date]  # (ad line key, date)
CampaignDay = tuple[int, dt.date]  # (campaign key, date)


class PostedObservation(TypedDict):
    """One row of a posted batch. It is a dict because an object per row would be too expensive."""

    campaign_id: str
    ad_line_id: str
    date: dt.date
    reward: float
    spend: NotRequired[float | None]
    budget: NotRequired[float | None]
    clicks: NotRequired[float | None]


def submit_observations(context: ServiceContext, rows: Sequence[PostedObservation]) -> Counts:
    """Validate and store `rows` atomically, and return the created/updated/unchanged counts."""
    if not rows:
        return Counts(0, 0, 0)
    with open_unit_of_work(context) as unit_of_work:
        campaigns = unit_of_work.lock_campaigns(list({row["campaign_id"] for row in rows}))
        incoming = _to_incoming_observations(campaigns, rows)
        _validate_reward_signs(incoming)
        _validate_unique_rows(incoming.observations, rows)
        incoming = incoming.mark_provisional_rows(
            context.now(), lambda row_index: f"observations.{row_index}.date"
        )
        batch = impute_missing_spend(unit_of_work.connection, incoming)
        return upsert_observations(
            unit_of_work, replace(incoming, observations=batch), keep_budgets=False
        )


def impute_missing_spend(
    connection: Connection, incoming: IncomingObservations
) -> ObservationBatch:
    """Return the incoming observations with every missing spend filled in.

    The fallbacks are, in order: the row's budget, the stored row's spend (and budget), and the
    recommended budget. Raise InvalidInputError if a row has none of them.
    """
    batch = incoming.observations
    spend = np.where(np.isnan(batch.spend), batch.budget, batch.spend)
    missing_indices = np.flatnonzero(np.isnan(spend))
    if not len(missing_indices):
        return replace(batch, spend=spend)

    dates = list(map(dt.date.fromordinal, batch.date_ordinal[missing_indices].tolist()))
    campaign_days = set(zip(incoming.campaign_keys[missing_indices].tolist(), dates, strict=True))
    stored_rows = {
        (row.ad_line_key, row.date): row
        for row in observations.load_observations_on_dates(connection, campaign_days)
    }
    recommended_budgets = _load_recommended_budgets(connection, campaign_days)
    budget, is_provisional = batch.budget.copy(), batch.is_provisional.copy()
    for row_index, date in zip(missing_indices.tolist(), dates, strict=True):
        ad_line_day = (batch.ad_line_key.item(row_index), date)
        recommended_budget = recommended_budgets.get(ad_line_day)
        if stored_row := stored_rows.get(ad_line_day):
            spend[row_index] = stored_row.spend
            budget[row_index] = np.nan if stored_row.budget is None else stored_row.budget
            is_provisional[row_index] |= _is_spend_partial(stored_row, recommended_budget)
        elif recommended_budget is not None:
            spend[row_index] = recommended_budget
        else:
            raise InvalidInputError(
                "The row has no spend or budget, and no allocation was served for its day before "
                "that day ended. Send its spend.",
                f"observations.{row_index}.spend",
            )
    return replace(batch, spend=spend, budget=budget, is_provisional=is_provisional)


def _to_incoming_observations(
    campaigns: Sequence[Campaign], rows: Sequence[PostedObservation]
) -> IncomingObservations:
    """Convert `rows` to columns, or raise InvalidInputError for an unknown campaign or ad line."""
    index_and_key_by_ids = {
        (campaign.id, ad_line.id): (campaign_index, ad_line.key)
        for campaign_index, campaign in enumerate(campaigns)
        for ad_line in campaign.ad_lines
    }
    matches = [index_and_key_by_ids.get((row["campaign_id"], row["ad_line_id"])) for row in rows]
    if None in matches:
        raise _build_unknown_id_error(campaigns, rows, matches.index(None))
    campaign_indices, ad_line_keys = np.array(matches).T
    batch = ObservationBatch.from_columns(
        ad_line_key=ad_line_keys,
        date_ordinal=np.array([row["date"].toordinal() for row in rows]),
        reward=np.array([row["reward"] for row in rows], float),
        spend=np.array([row.get("spend") for row in rows], float),
        budget=np.array([row.get("budget") for row in rows], float),
        clicks=np.array([row.get("clicks") for row in rows], float),
    )
    return IncomingObservations(campaigns, campaign_indices, batch)


def _build_unknown_id_error(
    campaigns: Sequence[Campaign], rows: Sequence[PostedObservation], row_index: int
) -> InvalidInputError:
    campaign_id, ad_line_id = rows[row_index]["campaign_id"], rows[row_index]["ad_line_id"]
    if any(campaign.id == campaign_id for campaign in campaigns):
        message = f"Campaign {campaign_id!r} has no ad line {ad_line_id!r}. Add it first with PUT."
        return InvalidInputError(message, f"observations.{row_index}.ad_line_id")
    message = f"There is no campaign {campaign_id!r}. Create it first."
    return InvalidInputError(message, f"observations.{row_index}.campaign_id")


def _validate_reward_signs(incoming: IncomingObservations) -> None:
    can_be_negative = incoming.broadcast_to_rows(
        lambda campaign: OBJECTIVES[campaign.objective].can_be_negative
    )
    is_invalid = (incoming.observations.reward < 0) & ~can_be_negative
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        objective = incoming.campaigns[incoming.campaign_index[row_index]].objective
        message = f"A reward in {objective} cannot be negative. Correct it."
        raise InvalidInputError(message, f"observations.{row_index}.reward")


def _validate_unique_rows(batch: ObservationBatch, rows: Sequence[PostedObservation]) -> None:
    """Raise InvalidInputError if two rows have the same ad line and date."""
    order = np.lexsort((batch.date_ordinal, batch.ad_line_key))
    is_duplicate = (np.diff(batch.ad_line_key[order]) == 0) & (
        np.diff(batch.date_ordinal[order]) == 0
    )
    if is_duplicate.any():
        sorted_index = int(is_duplicate.argmax())
        first_index, second_index = order[sorted_index], order[sorted_index + 1]
        raise InvalidInputError(
            f"Rows {first_index} and {second_index} repeat ad line "
            f"{rows[first_index]['ad_line_id']!r} on {rows[first_index]['date']}. "
            "Sum them, or send one.",
            f"observations.{second_index}",
        )


def _is_spend_partial(stored_row: ObservationRow, recommended_budget: float | None) -> bool:
    """Return whether `stored_row` is provisional and its spend differs from the day's budget."""
    final_budget = recommended_budget if stored_row.budget is None else stored_row.budget
    return stored_row.provisional and stored_row.spend != final_budget


def _load_recommended_budgets(
    connection: Connection, campaign_days: set[CampaignDay]
) -> dict[AdLineDay, float]:
    """Return the budgets in the last revision that was served before each day ended."""
    return {
        (ad_line_key, revision.date): budget
        for revisions in allocations.load_recommended_budgets_on_dates(
            connection, campaign_days
        ).values()
        for revision in revisions
        for ad_line_key, budget in revision.budgets.tolist()
    }
