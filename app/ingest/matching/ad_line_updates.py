"""The ids, names, origins and platform statuses that ad lines have after an import."""

import datetime as dt
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress, count, pairwise
from typing import NamedTuple

import numpy as np

from app.domain import input_limits
from app.domain.campaign import AdLine
from app.domain.ids import derive_id
from app.domain.observations import DAYS_PER_WEEK, RECENT_DAYS
from app.domain.origin import Origin, PlatformStatus
from app.ingest.ad_lines.metadata import get_origin_attributes
from app.ingest.matching.ad_line_matcher import MatchMethod
from app.ingest.matching.candidates import resolve_origin
from app.ingest.report import Report, ReportAdLine

MAX_NAME_HISTORY_LENGTH = 20
# Equal to the window from which a new campaign's daily budget is estimated.
INACTIVITY_THRESHOLD_DAYS = DAYS_PER_WEEK


class ActivityDates(NamedTuple):
    """The date ordinals in a report that determine one ad line's platform status."""

    last_spend_day: int  # 0 if the ad line has no spend in the report
    first_observed_day: int
    report_end_day: int
    report_last_spend_day: int  # `report_end_day` if the report has no spend


def build_new_ad_lines(
    report_ad_lines: Sequence[ReportAdLine], stored_ad_lines: Sequence[AdLine]
) -> list[AdLine]:
    """Return a new ad line for each of `report_ad_lines`, with an id unique in its campaign.

    The id is the platform id, or else the name. If another new or stored ad line has the same one,
    the id gets a suffix with the platform, account or parent that distinguishes them.
    """
    labels = [ad_line.origin.platform_id or ad_line.label for ad_line in report_ad_lines]
    preferred_ids = list(map(derive_id, labels))
    origins_by_id = defaultdict(list)
    for ad_line_id, ad_line in zip(preferred_ids, report_ad_lines, strict=True):
        origins_by_id[ad_line_id].append(ad_line.origin)
    for stored_ad_line in stored_ad_lines:
        origin = resolve_origin(stored_ad_line)
        for ad_line_id in {stored_ad_line.id, derive_id(origin.platform_id or origin.names[-1])}:
            origins_by_id[ad_line_id].append(origin)
    qualifier_mask_by_id = {
        shared_id: _compute_distinguishing_qualifier_mask(origins)
        for shared_id, origins in origins_by_id.items()
        if origins[1:]
    }

    used_ids = {*preferred_ids, *(ad_line.id for ad_line in stored_ad_lines)}
    new_ad_lines = []
    for ad_line, label, ad_line_id in zip(report_ad_lines, labels, preferred_ids, strict=True):
        if ad_line_id in qualifier_mask_by_id:
            qualifiers = filter(
                None, compress(_get_id_qualifiers(ad_line.origin), qualifier_mask_by_id[ad_line_id])
            )
            ad_line_id = reserve_unique_id(label, list(qualifiers), used_ids)
        new_ad_lines.append(
            AdLine(
                ad_line_id, truncate_name(ad_line.name), ad_line.attributes, origin=ad_line.origin
            )
        )
    return new_ad_lines


def reserve_unique_id(label: str, qualifiers: Sequence[str], used_ids: set[str]) -> str:
    """Return an unused id such as "Brand (meta)" or "Brand (2)", and add it to `used_ids`."""
    qualified_labels = [f"{label} ({', '.join(qualifiers)})"] if qualifiers else []
    numbered_labels = (f"{label} ({number})" for number in count(2))
    unique_id = next(
        candidate_id
        for candidate_id in map(derive_id, chain(qualified_labels, numbered_labels))
        if candidate_id not in used_ids
    )
    used_ids.add(unique_id)
    return unique_id


def truncate_name(name: str | None) -> str | None:
    """Return at most the first `MAX_TEXT_LENGTH` characters of `name`."""
    return name and name[: input_limits.MAX_TEXT_LENGTH]


def update_ad_line_metadata(
    ad_line: AdLine, report_ad_line: ReportAdLine, method: MatchMethod, *, is_stale_report: bool
) -> AdLine:
    """Return `ad_line` with its origin, name and attributes updated from `report_ad_line`.

    A stale report adds missing information but renames nothing. A name that the user set is kept.
    """
    if ad_line.origin == report_ad_line.origin:
        return ad_line
    stored_origin = ad_line.origin or Origin(
        names=resolve_origin(ad_line).names[-1:] if method == "results" else ()
    )
    origin = _merge_origins(stored_origin, report_ad_line.origin, is_stale_report=is_stale_report)
    old_name, new_name = _get_latest_name(stored_origin), _get_latest_name(origin)
    should_rename = old_name != new_name and ad_line.name in (None, old_name)
    attributes = dict(ad_line.attributes)
    for attribute, value in get_origin_attributes(origin).items():
        if (
            attribute not in get_origin_attributes(stored_origin)
            and len(attributes) < input_limits.MAX_ATTRIBUTES
        ):
            attributes.setdefault(attribute, value)
    name = new_name if should_rename else ad_line.name
    return replace(ad_line, name=name, attributes=attributes, origin=origin)


def compute_activity_dates(report: Report) -> list[ActivityDates]:
    """Return the activity dates of each ad line in `report`, indexed by its key."""
    observations, end_day = report.observations, report.read_summary.last_date.toordinal()
    starts = np.flatnonzero(np.append(True, np.diff(observations.ad_line_key) > 0))
    last_spend_days = np.maximum.reduceat(
        observations.date_ordinal * (observations.spend > 0), starts
    )
    day_pairs = zip(
        last_spend_days.tolist(), observations.date_ordinal[starts].tolist(), strict=True
    )
    report_last_spend_day = int(last_spend_days.max()) or end_day
    return [
        ActivityDates(last_spend_day, first_day, end_day, report_last_spend_day)
        for last_spend_day, first_day in day_pairs
    ]


def with_initial_status(
    ad_line: AdLine,
    report_ad_line: ReportAdLine,
    activity: ActivityDates,
    account_last_day: int,
    related_last_day: int,
) -> AdLine:
    """Return the new `ad_line` with its reported status, or as stopped if it has no recent spend.

    `account_last_day` is the last stored day of its account in its campaign. `related_last_day`
    is the last stored day of the whole campaign or, for a new campaign, of the account elsewhere.
    """
    if report_ad_line.status in ("paused", "removed"):
        return _with_reported_status(ad_line, report_ad_line, activity)
    reference_day = max(activity.report_last_spend_day, account_last_day)
    # Reports for the related ad lines may simply arrive earlier, so their threshold is longer.
    cutoff_day = max(reference_day - INACTIVITY_THRESHOLD_DAYS, related_last_day - RECENT_DAYS)
    if max(activity.last_spend_day, activity.first_observed_day) > cutoff_day:
        return ad_line
    return with_stopped_status(ad_line, status_day=cutoff_day)


def with_stopped_status(ad_line: AdLine, status_day: int) -> AdLine:
    """Return `ad_line` marked as stopped on the date ordinal `status_day`."""
    return replace(ad_line, platform_status="stopped", status_date=dt.date.fromordinal(status_day))


def get_status_day(ad_line: AdLine) -> int:
    """Return the date ordinal of the platform status of `ad_line`, or 0 if it has none."""
    return ad_line.status_date.toordinal() if ad_line.status_date else 0


def with_updated_status(
    ad_line: AdLine,
    report_ad_line: ReportAdLine,
    activity: ActivityDates,
    *,
    is_pause_recommended: bool,
) -> AdLine:
    """Return the stored `ad_line` with its platform status set or cleared by `report_ad_line`.

    The report must not be stale. If `is_pause_recommended`, a new pause is `paused_as_advised`.
    """
    has_new_spend = activity.last_spend_day > get_status_day(ad_line)
    if report_ad_line.status in ("paused", "removed"):
        stored_status = (
            "paused" if ad_line.platform_status == "paused_as_advised" else ad_line.platform_status
        )
        if report_ad_line.status == stored_status and not has_new_spend:
            return ad_line
        updated = _with_reported_status(ad_line, report_ad_line, activity)
        is_as_recommended = (
            report_ad_line.status == "paused"
            and is_pause_recommended
            and not ad_line.is_stopped_by_platform
        )
        return (
            replace(updated, platform_status="paused_as_advised") if is_as_recommended else updated
        )
    is_reactivated = report_ad_line.status == "active" and ad_line.platform_status != "stopped"
    return (
        ad_line.without_platform_status()
        if ad_line.platform_status and (has_new_spend or is_reactivated)
        else ad_line
    )


def _get_id_qualifiers(origin: Origin) -> tuple[str | None, ...]:
    """Return the platform, account and parent, which can distinguish ad lines with the same id."""
    parent = origin.parent_names[-1] if origin.parent_names else origin.parent_id
    return origin.platform, origin.account.display_name, parent


def _compute_distinguishing_qualifier_mask(origins: Sequence[Origin]) -> list[bool]:
    """Return whether each qualifier distinguishes more `origins` than the preceding ones do."""
    qualifier_rows = list(map(_get_id_qualifiers, origins))
    distinct_counts = [
        len({qualifiers[:prefix_length] for qualifiers in qualifier_rows})
        for prefix_length in range(len(qualifier_rows[0]) + 1)
    ]
    return [after > before for before, after in pairwise(distinct_counts)]


def _get_latest_name(origin: Origin) -> str | None:
    return truncate_name(origin.names[-1]) if origin.names else None


def _merge_origins(stored: Origin, reported: Origin, *, is_stale_report: bool) -> Origin:
    """Merge two origins field by field, preferring the nonempty values of the newer one."""
    older, newer = (reported, stored) if is_stale_report else (stored, reported)
    fields = {name: value or getattr(older, name) for name, value in vars(newer).items()}
    fields["names"] = _merge_name_histories(older.names, newer.names)
    fields["exact_name"] = (newer if newer.names else older).exact_name
    fields["parent_names"] = _merge_name_histories(older.parent_names, newer.parent_names)
    return Origin(**fields)


def _merge_name_histories(older: tuple[str, ...], newer: tuple[str, ...]) -> tuple[str, ...]:
    return (*(name for name in older if name not in newer), *newer)[-MAX_NAME_HISTORY_LENGTH:]


def _with_reported_status(
    ad_line: AdLine, report_ad_line: ReportAdLine, activity: ActivityDates
) -> AdLine:
    status: PlatformStatus = "removed" if report_ad_line.status == "removed" else "paused"
    return replace(
        ad_line, platform_status=status, status_date=dt.date.fromordinal(activity.report_end_day)
    )
