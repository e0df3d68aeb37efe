"""Audit log entries, and the functions that compute which settings a change affected."""

import datetime as dt
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from app.domain.campaign import AdLine, Campaign
from app.domain.schema import ResponseSchema

AuditAction = Literal[
    "create", "change", "import", "delete", "delete_ad_line", "delete_results",
    "start_experiment", "stop_experiment", "change_model", "create_key", "delete_key",
]  # fmt: skip

# Identifiers, internal fields, and collections whose items are compared one by one.
_EXCLUDED_FIELDS = (
    "id", "key", "attributes", "ad_lines", "events", "budget_from_import", "origin",
    "status_date",
)  # fmt: skip
_SETTING_NAMES_BY_TYPE = {
    entity_type: [field.name for field in fields(entity_type) if field.name not in _EXCLUDED_FIELDS]
    for entity_type in (Campaign, AdLine)
}


@dataclass(frozen=True)
class Setting(ResponseSchema):
    """A setting's value before and after a change."""

    name: str
    """The setting's path, such as `daily_budget`, `ad_lines.video.paused`, or `ad_lines.video` for
    a whole ad line."""
    before: Any
    """The old value. Null if the setting had no value or did not exist."""
    after: Any
    """The new value. Null if the setting was cleared or deleted."""


@dataclass(frozen=True)
class Change(ResponseSchema):
    """An entry in the audit log."""

    id: str
    """The entry's id."""
    at: dt.datetime
    """When the change was made."""
    key: str | None
    """The name of the API key that made the change. Null if it was made on the command line, or
    while the service had no keys."""
    action: AuditAction
    """The type of change."""
    campaign_id: str | None
    """The campaign's id. Null for changes to model settings and to API keys."""
    summary: str | None
    """Details that `settings` does not cover, such as the rows and days of an import."""
    settings: tuple[Setting, ...]
    """The settings that changed."""


def diff_settings(
    before: Mapping[str, Any], after: Mapping[str, Any], prefix: str = ""
) -> list[Setting]:
    """Return the settings that differ between `before` and `after`, with `prefix` on each name."""
    return [
        Setting(prefix + name, before.get(name), after.get(name))
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]


def diff_campaigns(before: Campaign | None, after: Campaign | None) -> list[Setting]:
    """Return the campaign, ad line and event settings that differ between `before` and `after`.

    `before` is None for a new campaign, and `after` is None for a deleted one.
    """
    return [
        *diff_settings(_collect_settings(before), _collect_settings(after)),
        *_diff_ad_lines(
            before.ad_lines_by_id if before else {}, after.ad_lines_by_id if after else {}
        ),
        *diff_settings(_index_events(before), _index_events(after), prefix="events."),
    ]


def _diff_ad_lines(before: Mapping[str, AdLine], after: Mapping[str, AdLine]) -> Iterator[Setting]:
    for ad_line_id in {**before, **after}:
        old, new = before.get(ad_line_id), after.get(ad_line_id)
        if old is None or new is None:
            yield Setting(
                f"ad_lines.{ad_line_id}",
                old and _collect_settings(old),
                new and _collect_settings(new),
            )
        elif old is not new:
            yield from diff_settings(
                _collect_settings(old), _collect_settings(new), prefix=f"ad_lines.{ad_line_id}."
            )


def _collect_settings(entity: Campaign | AdLine | None) -> dict[str, Any]:
    """Return the settings of `entity` that have a value, and its attributes, by name."""
    if entity is None:
        return {}
    values = {name: getattr(entity, name) for name in _SETTING_NAMES_BY_TYPE[type(entity)]}
    settings = {name: value for name, value in values.items() if value not in (None, ())}
    return settings | {f"attributes.{name}": value for name, value in entity.attributes.items()}


def _index_events(campaign: Campaign | None) -> dict[str, Any]:
    return {event.id: event for event in campaign.events} if campaign else {}
