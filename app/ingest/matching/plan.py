"""The types that describe an import: campaign matches, the observation diff and the final plan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from app.domain.campaign import AdLine, Campaign
from app.domain.observations import ObservationBatch
from app.domain.origin import PlatformAccount
from app.ingest.matching.ad_line_matcher import AdLineMatches, MatchMethod
from app.ingest.matching.candidates import AccountMatch, StoredSnapshot, classify_account_match
from app.ingest.matching.similarity import is_spend_close
from app.ingest.report import Report, ReportAdLine, ReportCampaign
from app.ingest.rows.categorical import CodeArray, RowMask, compute_group_keys, sum_by_group

UNMATCHED_KEY = -1


class CampaignMatch(NamedTuple):
    """One or more report campaigns, and the stored campaign that receives their ad lines."""

    report_campaigns: list[ReportCampaign]
    stored_campaign: Campaign | None  # None if a campaign must be created
    ad_line_matches: AdLineMatches
    is_reassigned: bool = False  # matched through its ad lines, not by its id or name
    # Other campaigns in which some of its new ad lines are already stored.
    duplicate_campaign_ids: frozenset[str] = frozenset()

    @property
    def report_ad_lines(self) -> list[ReportAdLine]:
        return [ad_line for campaign in self.report_campaigns for ad_line in campaign.ad_lines]

    @property
    def new_ad_lines(self) -> list[ReportAdLine]:
        return [
            ad_line
            for ad_line in self.report_ad_lines
            if ad_line.key not in self.ad_line_matches.stored_by_report_key
        ]

    @property
    def uncertain_report_keys(self) -> list[int]:
        """The keys of matched report ad lines that may belong to another account or parent."""
        stored_count = len(self.stored_campaign.ad_lines) if self.stored_campaign else 0
        has_unmatched_on_both_sides = len(self.ad_line_matches.stored_by_report_key) < min(
            stored_count, len(self.report_ad_lines)
        )

        def is_uncertain(ad_line: ReportAdLine) -> bool:
            account = ad_line.origin.account
            stored_ad_line = self.ad_line_matches.stored_by_report_key[ad_line.key]
            is_account_unconfirmed = has_unmatched_on_both_sides and not account.display_name
            return (
                self.is_reassigned
                or is_account_unconfirmed
                or classify_account_match(account, stored_ad_line) != AccountMatch.SAME
            )

        return [
            ad_line.key
            for ad_line in self.report_ad_lines
            if ad_line.key in self.ad_line_matches.stored_by_report_key and is_uncertain(ad_line)
        ]

    def find_account_ad_lines(self, account: PlatformAccount) -> list[AdLine]:
        """Return the ad lines of the stored campaign that may belong to `account`."""
        stored_ad_lines = self.stored_campaign.ad_lines if self.stored_campaign else ()
        return [
            ad_line
            for ad_line in stored_ad_lines
            if self.ad_line_matches.is_account_compatible(account, ad_line)
        ]


@dataclass(frozen=True)
class ObservationDiff:
    """A report's observations, aligned with the stored observations that they overwrite."""

    after: ObservationBatch  # report rows that have a stored row, under report ad line keys
    before: ObservationBatch  # the corresponding stored rows, under stored ad line keys
    is_report_only: RowMask  # for each report row, whether it has no stored row
    is_stored_only: RowMask  # for each stored row, whether it has no report row

    def compute_additions(self, report_observations: ObservationBatch) -> ObservationBatch:
        """Return the report's new rows and its increases in spend, sorted by ad line key."""
        additions = ObservationBatch.concatenate(
            [
                report_observations[self.is_report_only],
                _compute_excess_observations(self.after, self.before),
            ]
        )
        return additions[np.argsort(additions.ad_line_key, kind="stable")]

    def compute_removals(self, stored_observations: ObservationBatch) -> ObservationBatch:
        """Return the stored rows that the report lacks, and the spend in excess of the report's."""
        return ObservationBatch.concatenate(
            [
                stored_observations[self.is_stored_only],
                _compute_excess_observations(self.before, self.after),
            ]
        )

    def count_spend_mismatches(self) -> int:
        """Count the matched ad lines whose spend differs on most days that have stored spend."""
        has_spend = self.before.spend > 0
        is_different = has_spend & ~is_spend_close(self.after.spend, self.before.spend)
        return int(
            (
                2 * sum_by_group(self.after.ad_line_key, is_different)
                > sum_by_group(self.after.ad_line_key, has_spend)
            ).sum()
        )


@dataclass(frozen=True)
class AdLinePlan:
    """One report ad line, and its stored state before and after the import."""

    report_ad_line: ReportAdLine
    before: AdLine | None  # None for a new ad line
    after: AdLine
    match_method: MatchMethod | None
    has_current_spend: bool  # it is stored and spent on the last day of a report that is not stale

    @property
    def has_run_state_change(self) -> bool:
        """Whether the import changes `is_stopped_by_platform`, in either direction."""
        was_stopped = self.before is not None and self.before.is_stopped_by_platform
        return was_stopped != self.after.is_stopped_by_platform


@dataclass(frozen=True)
class CampaignPlan:
    """One campaign before and after the import."""

    before: Campaign | None  # None for a new campaign
    after: Campaign  # includes all ad lines; the new ones have no keys yet
    ad_line_plans: list[AdLinePlan]  # only for the ad lines in the report
    stopped_ad_lines: Sequence[AdLine] = ()  # missing from the report, and now marked as stopped
    # Other campaigns in which some of its new ad lines are already stored.
    duplicate_campaign_ids: frozenset[str] = frozenset()
    has_default_currency: bool = False
    is_reassigned: bool = False  # the report has its ad lines under a different campaign name
    has_account_mismatch: bool = False  # it has ad lines with the same names from another account
    added_daily_spend: float = 0.0  # of the ad lines that its budget did not cover before

    @property
    def has_settings_change(self) -> bool:
        before, after = self.before, self.after
        return not before or (before.name, before.daily_budget) != (after.name, after.daily_budget)


@dataclass(frozen=True)
class ImportPlan:
    """All the changes that importing `report` will make."""

    report: Report
    campaign_plans: list[CampaignPlan]
    observation_diff: ObservationDiff


def find_unmatched_stored_ad_lines(
    campaign_matches: Sequence[CampaignMatch], snapshot: StoredSnapshot
) -> list[AdLine]:
    """Return the ad lines of all campaigns in `snapshot` that match no report ad line."""
    matched_keys = {key for match in campaign_matches for key in match.ad_line_matches.stored_keys}
    return [
        ad_line
        for campaign in snapshot.campaigns
        for ad_line in campaign.ad_lines
        if ad_line.key not in matched_keys
    ]


def diff_observations(
    reported: ObservationBatch, stored: ObservationBatch, campaign_matches: Sequence[CampaignMatch]
) -> ObservationDiff:
    """Join the `reported` and `stored` observations on matched ad line and day."""
    stored_key_by_report_key: CodeArray = np.full(reported.ad_line_key.max() + 1, UNMATCHED_KEY)
    for campaign_match in campaign_matches:
        matches = campaign_match.ad_line_matches.stored_by_report_key
        stored_key_by_report_key[list(matches)] = [ad_line.key for ad_line in matches.values()]
    is_report_only, is_stored_only = np.ones(len(reported), bool), np.ones(len(stored), bool)
    matched_rows = np.flatnonzero(stored_key_by_report_key[reported.ad_line_key] != UNMATCHED_KEY)
    ad_line_keys = np.concatenate(
        [stored_key_by_report_key[reported.ad_line_key[matched_rows]], stored.ad_line_key]
    )
    join_keys = compute_group_keys(
        ad_line_keys, np.concatenate([reported.date_ordinal[matched_rows], stored.date_ordinal])
    )
    report_join_keys, stored_join_keys = np.split(join_keys, [len(matched_rows)])
    _, common_indices, stored_rows = np.intersect1d(
        report_join_keys, stored_join_keys, assume_unique=True, return_indices=True
    )
    is_report_only[matched_rows[common_indices]], is_stored_only[stored_rows] = False, False
    return ObservationDiff(
        reported[matched_rows[common_indices]], stored[stored_rows], is_report_only, is_stored_only
    )


def _compute_excess_observations(
    rows: ObservationBatch, baseline: ObservationBatch
) -> ObservationBatch:
    """Return `rows` minus `baseline`, where spend is higher by more than the tolerance."""
    excess = replace(rows, spend=rows.spend - baseline.spend, reward=rows.reward - baseline.reward)
    return excess[(excess.spend > 0) & ~is_spend_close(rows.spend, baseline.spend)]
