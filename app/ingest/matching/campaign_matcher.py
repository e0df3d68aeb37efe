"""Matching of a report's campaigns to stored campaigns.

Campaigns are matched by id and name first. `cross_campaign_matcher` then searches all stored
campaigns for the ad lines that remain unmatched.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from app.domain.campaign import Campaign
from app.domain.errors import InvalidInputError
from app.domain.ids import derive_id
from app.domain.origin import normalize_names
from app.ingest.matching.ad_line_matcher import (
    AdLineMatches,
    MatchingOptions,
    match_ad_lines,
)
from app.ingest.matching.candidates import (
    AccountMatch,
    CandidatePair,
    StoredSnapshot,
    classify_account_match,
    infer_platform_id,
)
from app.ingest.matching.cross_campaign_matcher import (
    find_cross_campaign_matches,
    reassign_ad_lines,
)
from app.ingest.matching.plan import CampaignMatch, find_unmatched_stored_ad_lines
from app.ingest.matching.similarity import ObservationComparator
from app.ingest.report import DEFAULT_CAMPAIGN_NAME, Report, ReportCampaign


class CampaignLookup:
    """An index of stored campaigns by platform id and by name.

    A campaign that was created from a parent or an account is also indexed under the id and all
    known names of that parent or account.
    """

    def __init__(self, campaigns: Sequence[Campaign]) -> None:
        self._campaigns_by_name: dict[str, list[Campaign]] = defaultdict(list)
        self._campaigns_by_platform_id: dict[str, list[Campaign]] = defaultdict(list)
        self._campaign_ids_with_platform_id: set[str] = set()
        for campaign in campaigns:
            self._add_campaign(campaign)

    def find_by_platform_id(self, report_campaign: ReportCampaign) -> list[Campaign]:
        """Return the stored campaigns that have the platform id of `report_campaign`."""
        return self._campaigns_by_platform_id.get(report_campaign.platform_id or "", [])

    def find_by_name(self, report_campaign: ReportCampaign) -> list[Campaign]:
        """Return the stored campaigns that share a name with `report_campaign`.

        If both sides have a platform id, only the id can match them, so the campaign is excluded.
        """
        campaign_by_id = {
            campaign.id: campaign
            for name in sorted(normalize_names(list_campaign_lookup_names(report_campaign)))
            for campaign in self._campaigns_by_name.get(name, ())
            if not (
                report_campaign.platform_id and campaign.id in self._campaign_ids_with_platform_id
            )
        }
        return list(campaign_by_id.values())

    def _add_campaign(self, campaign: Campaign) -> None:
        names = normalize_names([campaign.id, campaign.name])
        platform_ids = {infer_platform_id(campaign)}
        for platform_id, aliases in _list_parent_and_account_identifiers(campaign):
            if names & normalize_names([platform_id, *aliases]):
                names |= normalize_names(aliases)
                platform_ids.add(platform_id)
        for name in names:
            self._campaigns_by_name[name].append(campaign)
        for platform_id in filter(None, platform_ids):
            self._campaigns_by_platform_id[platform_id].append(campaign)
            self._campaign_ids_with_platform_id.add(campaign.id)


def match_campaigns(
    report: Report,
    snapshot: StoredSnapshot,
    comparator: ObservationComparator,
    options: MatchingOptions,
) -> list[CampaignMatch]:
    """Match the campaigns of `report` by id, then by name, then by where their ad lines are stored.

    Each stored campaign appears in at most one of the returned matches.
    """
    if not snapshot.campaigns:
        return [CampaignMatch([campaign], None, AdLineMatches()) for campaign in report.campaigns]
    return _CampaignMatcher(report, snapshot, comparator, options).find_matches()


def list_campaign_lookup_names(report_campaign: ReportCampaign) -> list[str]:
    """Return the names under which `report_campaign` may be stored.

    An account may be stored under the default name, if earlier reports did not name it.
    """
    if report_campaign.kind == "account":
        return [*report_campaign.names, DEFAULT_CAMPAIGN_NAME]
    return [*report_campaign.names]


class _CampaignMatcher:
    """Applies the rules of `match_campaigns` in order, and accumulates the matches."""

    def __init__(
        self,
        report: Report,
        snapshot: StoredSnapshot,
        comparator: ObservationComparator,
        options: MatchingOptions,
    ) -> None:
        self._report = report
        self._snapshot = snapshot
        self._comparator = comparator
        self._matching_options = options
        self._campaign_by_id = {campaign.id: campaign for campaign in snapshot.campaigns}
        self._match_by_report_index: dict[int, CampaignMatch] = {}  # index in `report.campaigns`
        self._matched_campaign_ids: set[str] = set()

    def find_matches(self) -> list[CampaignMatch]:
        """Apply each rule to the campaigns that are still unmatched, and return all matches."""
        for find_candidates in (
            self._find_candidates_by_id,
            self._find_candidates_by_platform_id,
            self._find_candidates_by_name,
        ):
            for index, report_campaign in self._list_unmatched_campaigns():
                match = self._select_best_match(report_campaign, find_candidates(report_campaign))
                if match and match.stored_campaign:
                    self._match_by_report_index[index] = match
                    self._matched_campaign_ids.add(match.stored_campaign.id)
        for index, report_campaign in self._list_unmatched_campaigns():
            self._match_by_report_index[index] = CampaignMatch(
                [report_campaign], None, AdLineMatches()
            )
        matches = [
            self._match_by_report_index[index] for index in sorted(self._match_by_report_index)
        ]
        new_ad_lines = [ad_line for match in matches for ad_line in match.new_ad_lines]
        if not new_ad_lines:
            return matches
        unmatched_stored_ad_lines = find_unmatched_stored_ad_lines(matches, self._snapshot)
        cross_matches = find_cross_campaign_matches(
            new_ad_lines, unmatched_stored_ad_lines, self._snapshot, self._comparator
        )
        if not cross_matches:
            return matches
        return reassign_ad_lines(matches, cross_matches, self._comparator, self._matching_options)

    def _list_unmatched_campaigns(self) -> list[tuple[int, ReportCampaign]]:
        return [
            (index, report_campaign)
            for index, report_campaign in enumerate(self._report.campaigns)
            if index not in self._match_by_report_index
        ]

    def _find_candidates_by_id(self, report_campaign: ReportCampaign) -> list[Campaign]:
        campaign = self._campaign_by_id.get(
            derive_id(report_campaign.platform_id or report_campaign.label)
        )
        return [campaign] if campaign else []

    def _find_candidates_by_platform_id(self, report_campaign: ReportCampaign) -> list[Campaign]:
        return self._campaign_lookup.find_by_platform_id(report_campaign)

    def _find_candidates_by_name(self, report_campaign: ReportCampaign) -> list[Campaign]:
        return self._campaign_lookup.find_by_name(report_campaign)

    @cached_property
    def _campaign_lookup(self) -> CampaignLookup:
        return CampaignLookup(self._snapshot.campaigns)

    def _select_best_match(
        self, report_campaign: ReportCampaign, candidates: Sequence[Campaign]
    ) -> CampaignMatch | None:
        """Return the match with the candidate that has the most matching ad lines, if any fits."""
        matches = []
        for campaign in candidates:
            if campaign.id not in self._matched_campaign_ids:
                ad_line_matches = match_ad_lines(
                    report_campaign.ad_lines, campaign, self._comparator, self._matching_options
                )
                if ad_line_matches.stored_by_report_key or self._can_accept_new_ad_lines(
                    campaign, report_campaign, ad_line_matches
                ):
                    matches.append(CampaignMatch([report_campaign], campaign, ad_line_matches))
        matches.sort(key=lambda match: -len(match.ad_line_matches.stored_by_report_key))
        if len(matches) > 1 and (
            len(matches[0].ad_line_matches.stored_by_report_key)
            == len(matches[1].ad_line_matches.stored_by_report_key)
        ):
            return self._resolve_tie_by_observations(report_campaign, matches)
        return matches[0] if matches else None

    def _can_accept_new_ad_lines(
        self, campaign: Campaign, report_campaign: ReportCampaign, ad_line_matches: AdLineMatches
    ) -> bool:
        """Return whether `report_campaign` may join `campaign` although no ad lines match.

        Budget must not move between accounts that merely use the same campaign name.
        """
        if report_campaign.is_named_by_user:
            return True
        if campaign.label == DEFAULT_CAMPAIGN_NAME != report_campaign.label:
            return False
        account = report_campaign.ad_lines[0].origin.account
        # A platform column in a custom table distinguishes ad lines but not campaigns, so use the
        # platform of the whole report.
        report_account = account._replace(platform=self._report.read_summary.platform)
        return any(
            ad_line.origin is None
            or classify_account_match(report_account, ad_line)
            in (AccountMatch.SAME, AccountMatch.AMBIGUOUS)
            for ad_line in campaign.ad_lines
            if not ad_line_matches.is_account_mismatch(account, ad_line)
        )

    def _resolve_tie_by_observations(
        self, report_campaign: ReportCampaign, matches: Sequence[CampaignMatch]
    ) -> CampaignMatch:
        """Return the only match that the observations confirm, or raise `InvalidInputError`."""
        confirmed_matches = [
            match
            for match in matches
            if self._has_matching_observations(report_campaign, match.ad_line_matches)
        ]
        if len(confirmed_matches) == 1:
            return confirmed_matches[0]
        campaign_ids = ", ".join(
            repr(match.stored_campaign.id) for match in matches if match.stored_campaign
        )
        raise InvalidInputError(
            f"The ad lines of {report_campaign.label!r} could belong to any of the campaigns "
            f"{campaign_ids}. Add the id columns, name the account with source, or choose one with "
            "the campaign option.",
            "campaign",
        )

    def _has_matching_observations(
        self, report_campaign: ReportCampaign, matches: AdLineMatches
    ) -> bool:
        """Return whether most of the matched ad lines that have overlapping days agree on them."""
        matched_ad_lines = (
            ad_line
            for ad_line in report_campaign.ad_lines
            if ad_line.key in matches.stored_by_report_key
        )
        agreement = self._comparator.compare_pairs(
            [
                CandidatePair(ad_line, matches.stored_by_report_key[ad_line.key])
                for ad_line in matched_ad_lines
            ]
        )
        return bool(
            2 * agreement.is_probable_match().sum() > (agreement.overlap_day_count > 0).sum()
        )


def _list_parent_and_account_identifiers(
    campaign: Campaign,
) -> Iterable[tuple[str | None, Sequence[str | None]]]:
    """Return (id, names) for each distinct parent and account of the ad lines in `campaign`."""
    origins = [ad_line.origin for ad_line in campaign.ad_lines if ad_line.origin]
    parents = [(origin.parent_id, origin.parent_names) for origin in origins]
    accounts = [(origin.account_id, (origin.account_name, origin.source)) for origin in origins]
    return dict.fromkeys([*parents, *accounts])
