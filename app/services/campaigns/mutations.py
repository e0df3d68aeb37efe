"""Creating, updating and deleting campaigns and their ad lines."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from app.db import observations
from app.domain import input_limits
from app.domain.campaign import AdLine, Campaign
from app.domain.campaign_validation import validate_campaign
from app.domain.errors import ConflictError, InvalidInputError
from app.domain.events import Event
from app.recommendation.group_validation import validate_groups
from app.services.campaigns.queries import require_ad_line, require_campaign
from app.services.context import ServiceContext
from app.services.experiments.evaluation import finalize_reports_before_deletion
from app.services.unit_of_work import UnitOfWork, open_unit_of_work

FIELDS_LOCKED_BY_OBSERVATIONS = ("objective", "currency")
SYSTEM_MANAGED_FIELDS = ("platform_status", "status_date", "origin", "resumed_after")

FieldPatch = Mapping[str, Any]
"""New values by field name. `attributes` is merged by key, and a value of None removes a key."""


def create_campaign(context: ServiceContext, campaign: Campaign) -> Campaign:
    """Validate, store and return `campaign`, or raise ConflictError if its id is taken."""
    validate_campaign(campaign)
    validate_groups(campaign)
    with open_unit_of_work(context) as unit_of_work:
        key_by_id = unit_of_work.add_campaigns([campaign])
        if not key_by_id:
            message = f"Campaign {campaign.id!r} exists already. PATCH it, or choose another id."
            raise ConflictError(message, "id")
        unit_of_work.save_ad_lines(
            [(key_by_id[campaign.id], ad_line) for ad_line in campaign.ad_lines]
        )
        unit_of_work.record_campaign_change(
            "create", None, replace(campaign, key=key_by_id[campaign.id])
        )
    return campaign


def update_campaign(context: ServiceContext, campaign_id: str, patch: FieldPatch) -> Campaign:
    """Apply `patch` to the campaign's settings, and return the updated campaign.

    Raise ConflictError if it changes the objective or currency of a campaign with observations.
    """
    with open_unit_of_work(context) as unit_of_work:
        before = require_campaign(unit_of_work.lock_campaigns([campaign_id]), campaign_id)
        after = before.with_settings(_merge_patch_attributes(before, patch))
        for field_name in FIELDS_LOCKED_BY_OBSERVATIONS:
            stored_value = getattr(before, field_name)
            is_changed = getattr(after, field_name) != stored_value
            if is_changed and observations.find_campaigns_with_observations(
                unit_of_work.connection, [before.key]
            ):
                raise ConflictError(
                    f"Campaign {campaign_id!r} has observations in {stored_value}, so its "
                    f"{field_name} cannot change. Create another campaign, or delete the "
                    "observations first.",
                    field_name,
                )
        validate_campaign(after)
        validate_groups(after, previous_campaign=None if "groups" in patch else before)
        if after != before:
            unit_of_work.save_settings(after)
            if after.ad_lines != before.ad_lines:
                unit_of_work.save_ad_lines([(after.key, ad_line) for ad_line in after.ad_lines])
            unit_of_work.record_campaign_change("change", before, after)
    return after


def delete_campaign(context: ServiceContext, campaign_id: str) -> None:
    """Delete the campaign with its ad lines, observations and allocations."""
    with open_unit_of_work(context) as unit_of_work:
        campaign = require_campaign(unit_of_work.lock_campaigns([campaign_id]), campaign_id)
        finalize_reports_before_deletion(context, unit_of_work, campaign)
        unit_of_work.delete_campaign(campaign)
        unit_of_work.record_campaign_change("delete", campaign, None)


def upsert_ad_line(
    context: ServiceContext, campaign_id: str, ad_line: AdLine
) -> tuple[AdLine, bool]:
    """Create or replace `ad_line`, and return the stored ad line and whether it was created.

    A replacement keeps the SYSTEM_MANAGED_FIELDS of the existing ad line.
    """
    with open_unit_of_work(context) as unit_of_work:
        campaign = require_campaign(unit_of_work.lock_campaigns([campaign_id]), campaign_id)
        stored_ad_line = campaign.ad_lines_by_id.get(ad_line.id)
        if stored_ad_line:
            ad_line = replace(
                ad_line, **{name: getattr(stored_ad_line, name) for name in SYSTEM_MANAGED_FIELDS}
            )
            if campaign.has_platform_minimum(stored_ad_line) and ad_line.min_if_funded is None:
                ad_line = campaign.apply_platform_minimum(ad_line)
            if stored_ad_line.paused and not ad_line.paused:
                ad_line = _mark_resumed(unit_of_work, campaign, ad_line)
        _save_ad_line(unit_of_work, campaign, ad_line)
    return ad_line, stored_ad_line is None


def update_ad_line(
    context: ServiceContext, campaign_id: str, ad_line_id: str, patch: FieldPatch
) -> AdLine:
    """Apply `patch` and return the ad line. Setting `paused` to False clears platform status."""
    with open_unit_of_work(context) as unit_of_work:
        campaign = require_campaign(unit_of_work.lock_campaigns([campaign_id]), campaign_id)
        stored_ad_line = require_ad_line(campaign, ad_line_id)
        ad_line = replace(stored_ad_line, **_merge_patch_attributes(stored_ad_line, patch))
        if campaign.has_platform_minimum(stored_ad_line) and "min_if_funded" not in patch:
            ad_line = campaign.apply_platform_minimum(ad_line)
        if patch.get("paused") is False:
            ad_line = _mark_resumed(unit_of_work, campaign, ad_line.without_platform_status())
        _save_ad_line(unit_of_work, campaign, ad_line)
    return ad_line


def delete_ad_line(context: ServiceContext, campaign_id: str, ad_line_id: str) -> None:
    """Delete the ad line and its observations, or raise ConflictError if it is the only one."""
    with open_unit_of_work(context) as unit_of_work:
        campaign = require_campaign(unit_of_work.lock_campaigns([campaign_id]), campaign_id)
        ad_line = require_ad_line(campaign, ad_line_id)
        if len(campaign.ad_lines) == 1:
            message = f"{ad_line_id!r} is the only ad line of {campaign_id!r}. Delete the campaign."
            raise ConflictError(message, "ad_line_id")
        finalize_reports_before_deletion(context, unit_of_work, campaign)
        unit_of_work.delete_ad_line(campaign, ad_line)
        other_ad_lines = tuple(other for other in campaign.ad_lines if other is not ad_line)
        after = campaign.with_events(_remove_ad_line_from_events(campaign, ad_line_id))
        # Clear `budget_from_import`, or importing the ad line's account again would add that
        # account to the daily budget a second time.
        after = replace(after, ad_lines=other_ad_lines, budget_from_import=False)
        unit_of_work.save_settings(after)
        unit_of_work.record_campaign_change("delete_ad_line", campaign, after)


def _remove_ad_line_from_events(campaign: Campaign, ad_line_id: str) -> Iterator[Event]:
    """Yield the campaign's events without `ad_line_id`, dropping those that applied only to it."""
    for event in campaign.events:
        if event.ad_lines is None:
            yield event
        elif other_ids := tuple(other_id for other_id in event.ad_lines if other_id != ad_line_id):
            yield replace(event, ad_lines=other_ids)


def _mark_resumed(unit_of_work: UnitOfWork, campaign: Campaign, ad_line: AdLine) -> AdLine:
    """Return `ad_line` with `resumed_after` set to the campaign's latest observation date."""
    latest_dates = observations.find_latest_observation_dates(
        unit_of_work.connection, [campaign.key]
    )
    return replace(ad_line, resumed_after=latest_dates.get(campaign.key))


def _merge_patch_attributes(target: Campaign | AdLine, patch: FieldPatch) -> FieldPatch:
    """Return `patch` with its `attributes` merged into those of `target`."""
    merged_attributes = {**target.attributes, **patch.get("attributes", {})}
    attributes = {name: value for name, value in merged_attributes.items() if value is not None}
    if len(attributes) > input_limits.MAX_ATTRIBUTES:
        message = (
            f"There can be at most {input_limits.MAX_ATTRIBUTES} attributes; set some to null."
        )
        raise InvalidInputError(message, "attributes")
    return {**patch, "attributes": attributes}


def _save_ad_line(unit_of_work: UnitOfWork, campaign: Campaign, ad_line: AdLine) -> None:
    """Validate `campaign` with `ad_line` and store the ad line, unless it is unchanged."""
    stored_ad_line = campaign.ad_lines_by_id.get(ad_line.id)
    if stored_ad_line and stored_ad_line == replace(ad_line, key=stored_ad_line.key):
        return
    other_ad_lines = tuple(other for other in campaign.ad_lines if other is not stored_ad_line)
    after = replace(campaign, ad_lines=(*other_ad_lines, ad_line))
    validate_campaign(after)
    validate_groups(after, previous_campaign=campaign)
    unit_of_work.save_ad_lines([(campaign.key, ad_line)])
    unit_of_work.record_campaign_change("change", campaign, after)
