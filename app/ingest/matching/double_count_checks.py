"""Checks that reject a report which would store the same spend again under other ad lines.

A level conflict means that one side has a parent, such as a campaign, and the other side has its
children, such as ad groups. A duplicate is the same ad line under two identities.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from app.domain.campaign import AdLine, Campaign
from app.domain.errors import InvalidInputError
from app.domain.origin import Origin, normalize_names
from app.ingest.columns.levels import SHARED_BUDGET_LEVEL
from app.ingest.matching.ad_line_matcher import MatchingOptions
from app.ingest.matching.candidates import (
    AccountMatch,
    CandidatePair,
    StoredSnapshot,
    classify_account_match,
    resolve_origin,
)
from app.ingest.matching.cross_campaign_matcher import find_duplicate_ad_lines
from app.ingest.matching.plan import CampaignMatch, find_unmatched_stored_ad_lines
from app.ingest.matching.similarity import ObservationComparator, count_agreeing_days
from app.ingest.report import ReportAdLine

LEVEL_CONFLICT_HINT = (
    "To keep the stored level, export the same columns as before, choose that level with "
    "ad_line_column, and import into the stored campaigns. To change levels, first delete the "
    "stored ad lines or their campaign."
)


def check_no_level_conflict(
    campaign_matches: Sequence[CampaignMatch],
    snapshot: StoredSnapshot,
    comparator: ObservationComparator,
) -> None:
    """Raise `InvalidInputError` if a new ad line is the parent or a child of a stored ad line."""
    for campaign_match in campaign_matches:
        _check_no_shared_budget_conflict(campaign_match)
    new_ad_lines = [ad_line for match in campaign_matches for ad_line in match.new_ad_lines]
    if not new_ad_lines or not snapshot.campaigns:
        return
    stored_by_parent, stored_by_identifier = _index_ad_lines_by_identifier(
        find_unmatched_stored_ad_lines(campaign_matches, snapshot), snapshot
    )
    sibling_groups = defaultdict(list)
    for ad_line in new_ad_lines:
        children = [
            child
            for identifier in _collect_identifiers(ad_line.origin)
            for child in stored_by_parent.get(identifier, ())
        ]
        _check_related_ad_lines([ad_line], children, snapshot, comparator)
        group_key = ad_line.origin.account, _collect_parent_identifiers(ad_line.origin)
        sibling_groups[group_key].append(ad_line)
    for (_, parent_identifiers), siblings in sibling_groups.items():
        parents = [
            parent
            for identifier in parent_identifiers
            for parent in stored_by_identifier.get(identifier, ())
        ]
        _check_related_ad_lines(siblings, parents, snapshot, comparator)


def check_no_duplicates_in_campaign(
    campaign_match: CampaignMatch,
    campaign: Campaign,
    comparator: ObservationComparator,
    options: MatchingOptions,
) -> None:
    """Raise `InvalidInputError` if the report adds spend that `campaign` has under other ad lines.

    `comparator` holds only the observations that the report adds, and the stored observations that
    it does not cover. Ad lines are compared individually, and then as daily totals.
    """
    needs_certainty = options.should_verify_accounts or options.is_replace_allowed
    for report_ad_lines, stored_ad_lines in _group_by_compatible_account(campaign_match, campaign):
        added = comparator.build_report_matrix(report_ad_lines)
        existing = comparator.build_stored_matrix(stored_ad_lines)
        added, existing = (
            added.select_days(existing.spend_day_mask),
            existing.select_days(added.spend_day_mask),
        )
        report_indices, stored_indices = added.indices_with_spend, existing.indices_with_spend
        if not stored_indices:
            continue
        pair_count = len(report_indices) * len(stored_indices)
        for report_index in report_indices:
            row = added.select_ad_line(report_index)
            agreement = count_agreeing_days(row, existing.select_days(row.spend_day_mask))
            for stored_index in np.flatnonzero(agreement.is_probable_match(pair_count=pair_count)):
                pair = CandidatePair(report_ad_lines[report_index], stored_ad_lines[stored_index])
                if agreement.is_certain_match[stored_index] or not (
                    needs_certainty or pair.has_origin_conflict
                ):
                    raise _build_duplicate_ad_line_error(*pair, campaign.id)

        total_agreement = count_agreeing_days(added.sum_ad_lines(), existing.sum_ad_lines())
        pair = CandidatePair(report_ad_lines[report_indices[0]], stored_ad_lines[stored_indices[0]])
        has_level = pair.report_ad_line.origin.level is not None
        is_same_level = has_level and pair.matches_origin_fields("level")
        can_be_coincidence = needs_certainty or is_same_level or pair.has_origin_conflict
        if total_agreement.is_certain_match[0] or (
            total_agreement.is_probable_match()[0] and not can_be_coincidence
        ):
            raise _build_level_conflict_error(
                [report_ad_lines[index] for index in report_indices],
                [stored_ad_lines[index] for index in stored_indices],
                campaign.id,
            )


def check_no_duplicates_across_campaigns(
    campaign_matches: Sequence[CampaignMatch],
    snapshot: StoredSnapshot,
    comparator: ObservationComparator,
) -> None:
    """Raise `InvalidInputError` if the report adds spend that an unmatched stored ad line has.

    This happens when an undetected rename of a parent has put its ad lines in two campaigns.
    Campaigns that the user named are exempt. `comparator` is as for the check within a campaign.
    """
    stored_ad_lines = find_unmatched_stored_ad_lines(campaign_matches, snapshot)
    report_ad_lines = [
        ad_line
        for match in campaign_matches
        if not match.report_campaigns[0].is_named_by_user
        for ad_line in match.report_ad_lines
    ]
    duplicates = (
        find_duplicate_ad_lines(report_ad_lines, stored_ad_lines, comparator)
        if report_ad_lines
        else []
    )
    if duplicates:
        report_ad_line, stored_ad_line = duplicates[0]
        raise _build_duplicate_ad_line_error(
            report_ad_line, stored_ad_line, snapshot.campaign_by_ad_line_key[stored_ad_line.key].id
        )


def _check_no_shared_budget_conflict(campaign_match: CampaignMatch) -> None:
    """Raise `InvalidInputError` if an unmatched stored ad line is now part of a shared budget.

    That ad line would keep receiving a budget that can no longer be set on its platform.
    """
    shared_budgets = [
        ad_line
        for ad_line in campaign_match.report_ad_lines
        if ad_line.origin.level == SHARED_BUDGET_LEVEL
    ]
    matched_keys = campaign_match.ad_line_matches.stored_keys
    for shared_budget in shared_budgets:
        for ad_line in campaign_match.find_account_ad_lines(shared_budget.origin.account):
            is_child = not shared_budget.child_labels.isdisjoint(resolve_origin(ad_line).names[-1:])
            if is_child and ad_line.key not in matched_keys and campaign_match.stored_campaign:
                raise _build_duplicate_ad_line_error(
                    shared_budget, ad_line, campaign_match.stored_campaign.id
                )


def _index_ad_lines_by_identifier(
    ad_lines: Sequence[AdLine], snapshot: StoredSnapshot
) -> tuple[dict[str, list[AdLine]], dict[str, list[AdLine]]]:
    """Return `ad_lines` indexed by their parents' ids and names, and by their own.

    Ad lines of campaigns without observations are omitted.
    """
    campaign_ids_with_data = {
        campaign.id for campaign in snapshot.campaigns if snapshot.find_last_day(campaign.ad_lines)
    }
    ad_lines_by_parent, ad_lines_by_identifier = defaultdict(list), defaultdict(list)
    for ad_line in ad_lines:
        campaign = snapshot.campaign_by_ad_line_key[ad_line.key]
        if campaign.id not in campaign_ids_with_data:
            continue
        if ad_line.origin:
            parent_identifiers = _collect_parent_identifiers(ad_line.origin)
        else:  # it was never imported, so treat its campaign as its parent
            parent_identifiers = normalize_names([campaign.id, campaign.name])
        for identifier in parent_identifiers:
            ad_lines_by_parent[identifier].append(ad_line)
        for identifier in _collect_identifiers(resolve_origin(ad_line)):
            ad_lines_by_identifier[identifier].append(ad_line)
    return ad_lines_by_parent, ad_lines_by_identifier


def _collect_identifiers(origin: Origin) -> frozenset[str]:
    return normalize_names([origin.platform_id, *origin.names])


def _collect_parent_identifiers(origin: Origin) -> frozenset[str]:
    return normalize_names([origin.parent_id, *origin.parent_names])


def _check_related_ad_lines(
    report_ad_lines: Sequence[ReportAdLine],
    related_ad_lines: Sequence[AdLine],
    snapshot: StoredSnapshot,
    comparator: ObservationComparator,
) -> None:
    """Raise `InvalidInputError` if `report_ad_lines` repeat the spend of `related_ad_lines`.

    `related_ad_lines` are stored ad lines whose ids or names make them parents or children.
    """
    ad_lines_by_campaign_id: dict[str, dict[int, AdLine]] = defaultdict(dict)
    for ad_line in related_ad_lines:
        stored_level, report_level = resolve_origin(ad_line).level, report_ad_lines[0].origin.level
        is_account_compatible = (
            classify_account_match(report_ad_lines[0].origin.account, ad_line)
            != AccountMatch.DIFFERENT
        )
        if is_account_compatible and (stored_level is None or stored_level != report_level):
            campaign = snapshot.campaign_by_ad_line_key[ad_line.key]
            ad_lines_by_campaign_id[campaign.id][ad_line.key] = ad_line
    for campaign_id, ad_line_by_key in ad_lines_by_campaign_id.items():
        stored_ad_lines = list(ad_line_by_key.values())
        if _is_same_spend(report_ad_lines, stored_ad_lines, comparator):
            raise _build_level_conflict_error(report_ad_lines, stored_ad_lines, campaign_id)


def _is_same_spend(
    report_ad_lines: Sequence[ReportAdLine],
    stored_ad_lines: Sequence[AdLine],
    comparator: ObservationComparator,
) -> bool:
    """Return whether a parent and its children, as their names suggest, record the same spend."""
    agreement = count_agreeing_days(
        comparator.build_report_matrix(report_ad_lines).sum_ad_lines(),
        comparator.build_stored_matrix(stored_ad_lines).sum_ad_lines(),
    )
    origin = report_ad_lines[0].origin
    if agreement.is_similar[0]:
        return True
    if (
        agreement.overlap_day_count[0]
        and classify_account_match(origin.account, stored_ad_lines[0]) == AccountMatch.NEWLY_NAMED
    ):
        return False
    # The totals are inconclusive: one side may be filtered, or no days may overlap.
    has_stored_child = any(
        not report_ad_lines[0].child_labels.isdisjoint(resolve_origin(ad_line).names)
        for ad_line in stored_ad_lines
    )
    if has_stored_child or origin.platform is None:
        return has_stored_child
    return (
        origin.platform == resolve_origin(stored_ad_lines[0]).platform
        or not agreement.overlap_day_count[0]
    )


def _group_by_compatible_account(
    campaign_match: CampaignMatch, campaign: Campaign
) -> Iterator[tuple[list[ReportAdLine], list[AdLine]]]:
    """Yield (report ad lines, stored ad lines) for each pair of accounts that may be the same."""
    reported_by_account, stored_by_account = defaultdict(list), defaultdict(list)
    for report_ad_line in campaign_match.report_ad_lines:
        reported_by_account[report_ad_line.origin.account].append(report_ad_line)
    for stored_ad_line in campaign.ad_lines:
        stored_by_account[resolve_origin(stored_ad_line).account].append(stored_ad_line)
    for stored_ad_lines in stored_by_account.values():
        accounts = [
            account
            for account in reported_by_account
            if classify_account_match(account, stored_ad_lines[0]) != AccountMatch.DIFFERENT
        ]
        yield from ((reported_by_account[account], stored_ad_lines) for account in accounts)
        # A new column may have split each ad line across accounts, so also compare them together.
        if len(accounts) > 1:
            yield (
                [ad_line for account in accounts for ad_line in reported_by_account[account]],
                stored_ad_lines,
            )


def _build_level_conflict_error(
    report_ad_lines: Sequence[ReportAdLine], stored_ad_lines: Sequence[AdLine], campaign_id: str
) -> InvalidInputError:
    report_labels = _format_labels([ad_line.label for ad_line in report_ad_lines])
    stored_labels = _format_labels([ad_line.label for ad_line in stored_ad_lines])
    return InvalidInputError(
        f"The spend of {report_labels} is stored at another level, as {stored_labels} in campaign "
        f"{campaign_id!r}, and would count twice. {LEVEL_CONFLICT_HINT}",
        "ad_line_column",
    )


def _build_duplicate_ad_line_error(
    report_ad_line: ReportAdLine, stored_ad_line: AdLine, campaign_id: str
) -> InvalidInputError:
    return InvalidInputError(
        f"The file has observations for {report_ad_line.label!r} that campaign {campaign_id!r} "
        f"already has under ad line {stored_ad_line.id!r}, so they would count twice. After a "
        f"rename or a change of shared budget, delete {stored_ad_line.id!r} there and import all "
        "its days again. If the file is at another level, choose the stored one with "
        "ad_line_column. If it is from another account, name that account with source.",
        "file",
    )


def _format_labels(labels: Sequence[str]) -> str:
    return f"{labels[0]!r} and {len(labels) - 1} more" if len(labels) > 1 else repr(labels[0])
