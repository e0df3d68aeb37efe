"""Matching of ad lines that are stored in a different campaign than the report implies.

Their parent or account may have been renamed. Such an ad line stays in its stored campaign, unless
the user has named a different one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import NamedTuple

from app.domain.campaign import AdLine, Campaign
from app.domain.origin import Origin, PlatformAccount, normalize_name, normalize_names
from app.ingest.matching.ad_line_matcher import (
    AdLineMatches,
    MatchingOptions,
    MatchMethod,
    match_ad_lines,
)
from app.ingest.matching.candidates import (
    AccountMatch,
    CandidatePair,
    StoredSnapshot,
    can_be_renamed_account,
    classify_account_match,
    resolve_origin,
    select_one_to_one_pairs,
)
from app.ingest.matching.plan import CampaignMatch
from app.ingest.matching.similarity import ObservationComparator, find_fingerprint_candidates
from app.ingest.report import ReportAdLine, ReportCampaign

MIN_UNIQUE_ID_LENGTH = 6  # a shorter id is assumed to be a custom table's own numbering


class CrossCampaignMatch(NamedTuple):
    """A stored ad line that was found by searching all campaigns, and its campaign."""

    campaign: Campaign
    ad_line: AdLine
    match_method: MatchMethod


def get_unique_platform_id(origin: Origin) -> str | None:
    """Return the platform id of `origin` if it is unique on its platform, or else None."""
    is_long_enough = len(origin.platform_id or "") >= MIN_UNIQUE_ID_LENGTH
    return origin.platform_id if origin.platform and is_long_enough else None


def find_cross_campaign_matches(
    report_ad_lines: Sequence[ReportAdLine],
    stored_ad_lines: Sequence[AdLine],
    snapshot: StoredSnapshot,
    comparator: ObservationComparator,
) -> dict[int, CrossCampaignMatch]:
    """Match the remaining `report_ad_lines` to the remaining `stored_ad_lines` of all campaigns.

    The rules apply in this order: unique platform id, observations, name and parent. The result is
    keyed by report ad line key.
    """
    if not stored_ad_lines:
        return {}
    pairs_by_method: dict[MatchMethod, Iterator[CandidatePair]] = {
        "id": _iter_uncontradicted_pairs(
            _find_unique_id_candidates(report_ad_lines, stored_ad_lines), comparator
        ),
        "results": _iter_confirmed_pairs(
            find_fingerprint_candidates(
                report_ad_lines, stored_ad_lines, *comparator.observation_batches
            ),
            snapshot,
            comparator,
        ),
        "name": _iter_uncontradicted_pairs(
            _find_name_and_parent_candidates(report_ad_lines, stored_ad_lines), comparator
        ),
    }
    match_by_report_key: dict[int, CrossCampaignMatch] = {}
    matched_stored_keys: set[int] = set()
    for method, pairs in pairs_by_method.items():
        unmatched_pairs = [
            pair
            for pair in pairs
            if pair.report_ad_line.key not in match_by_report_key
            and pair.stored_ad_line.key not in matched_stored_keys
        ]
        for report_ad_line, stored_ad_line in select_one_to_one_pairs(
            _drop_contradicted_account_renames(
                unmatched_pairs, report_ad_lines, stored_ad_lines, comparator
            )
        ):
            match_by_report_key[report_ad_line.key] = CrossCampaignMatch(
                snapshot.campaign_by_ad_line_key[stored_ad_line.key], stored_ad_line, method
            )
            matched_stored_keys.add(stored_ad_line.key)
    return match_by_report_key


def find_duplicate_ad_lines(
    report_ad_lines: Sequence[ReportAdLine],
    stored_ad_lines: Sequence[AdLine],
    comparator: ObservationComparator,
) -> list[CandidatePair]:
    """Return the pairs in one account that share an id or name and certainly have the same data."""
    candidates = _select_compatible_pairs(
        find_fingerprint_candidates(
            report_ad_lines, stored_ad_lines, *comparator.observation_batches
        )
    )
    pairs = [pair for pair in candidates if pair.account_match != AccountMatch.DIFFERENT]
    return list(compress(pairs, comparator.compare_pairs(pairs).is_certain_match))


def reassign_ad_lines(
    campaign_matches: Sequence[CampaignMatch],
    cross_matches: Mapping[int, CrossCampaignMatch],
    comparator: ObservationComparator,
    options: MatchingOptions,
) -> list[CampaignMatch]:
    """Regroup `campaign_matches` so that the ad lines in `cross_matches` keep their campaigns.

    This applies when a parent or account was renamed, an ad line moved on its platform, or the
    `campaign` option was omitted. `cross_matches` is keyed by report ad line key.
    """
    parts_by_campaign = defaultdict(list)
    for index, campaign_match in enumerate(campaign_matches):
        for part in _partition_by_target_campaign(campaign_match, cross_matches):
            group_key = part.stored_campaign.id if part.stored_campaign else index
            parts_by_campaign[group_key].append(part)
    merged_matches = []
    for parts in parts_by_campaign.values():
        merged = parts[0]._replace(
            report_campaigns=[campaign for part in parts for campaign in part.report_campaigns],
            is_reassigned=any(part.is_reassigned for part in parts),
        )
        known_matches = [
            (CandidatePair(ad_line, cross_match.ad_line), cross_match.match_method)
            for ad_line in merged.report_ad_lines
            if (cross_match := cross_matches.get(ad_line.key))
            and cross_match.campaign is merged.stored_campaign
        ]
        if merged.stored_campaign and known_matches:
            ad_line_matches = match_ad_lines(
                merged.report_ad_lines, merged.stored_campaign, comparator, options, known_matches
            )
            merged = merged._replace(ad_line_matches=ad_line_matches)
        merged_matches.append(merged)
    return merged_matches


def _find_unique_id_candidates(
    report_ad_lines: Sequence[ReportAdLine], stored_ad_lines: Sequence[AdLine]
) -> list[CandidatePair]:
    stored_by_platform_id = defaultdict(list)
    for stored_ad_line in stored_ad_lines:
        stored_by_platform_id[resolve_origin(stored_ad_line).platform_id].append(stored_ad_line)
    ad_lines_with_id = [
        ad_line for ad_line in report_ad_lines if get_unique_platform_id(ad_line.origin)
    ]
    return [
        CandidatePair(ad_line, stored_ad_line)
        for ad_line in ad_lines_with_id
        for stored_ad_line in stored_by_platform_id.get(ad_line.origin.platform_id, ())
    ]


def _find_name_and_parent_candidates(
    report_ad_lines: Sequence[ReportAdLine], stored_ad_lines: Sequence[AdLine]
) -> list[CandidatePair]:
    """Return the pairs that have the same current name, parent name and account.

    A stored ad line qualifies only if its account is named or its parent name has changed before.
    """

    def build_lookup_key(origin: Origin) -> tuple[frozenset[str], frozenset[str]]:
        return normalize_names(origin.names[-1:]), normalize_names(origin.parent_names[-1:])

    stored_by_lookup_key = defaultdict(list)
    for stored_ad_line in stored_ad_lines:
        origin = stored_ad_line.origin
        if (
            origin
            and origin.names
            and (origin.account.display_name or len(origin.parent_names) > 1)
        ):
            stored_by_lookup_key[build_lookup_key(origin)].append(stored_ad_line)
    return [
        CandidatePair(ad_line, stored_ad_line)
        for ad_line in report_ad_lines
        for stored_ad_line in stored_by_lookup_key.get(build_lookup_key(ad_line.origin), ())
        if classify_account_match(ad_line.origin.account, stored_ad_line) == AccountMatch.SAME
        if CandidatePair(ad_line, stored_ad_line).has_compatible_ids
    ]


def _select_compatible_pairs(pairs: Sequence[CandidatePair]) -> list[CandidatePair]:
    """Return the pairs with compatible levels, platform ids and accounts, allowing account renames.

    Parents are not compared, because an ad line can move to another parent.
    """
    return [
        pair
        for pair in pairs
        if pair.matches_origin_fields("level", "platform_id")
        if pair.account_match != AccountMatch.DIFFERENT
        or can_be_renamed_account(pair.report_ad_line.origin.account, pair.stored_ad_line)
    ]


def _iter_uncontradicted_pairs(
    candidates: Sequence[CandidatePair], comparator: ObservationComparator
) -> Iterator[CandidatePair]:
    """Yield the compatible `candidates` whose observations do not rule out a match.

    Within the same account, differing observations are left to `data_loss_checks`.
    """
    pairs = _select_compatible_pairs(candidates)
    agreement = comparator.compare_pairs(pairs)
    for pair, is_dissimilar in zip(pairs, agreement.is_dissimilar, strict=True):
        if not is_dissimilar or pair.account_match == AccountMatch.SAME:
            yield pair


def _iter_confirmed_pairs(
    candidates: Sequence[CandidatePair], snapshot: StoredSnapshot, comparator: ObservationComparator
) -> Iterator[CandidatePair]:
    """Yield the compatible `candidates` whose observations alone establish a match."""
    pairs = _select_compatible_pairs(candidates)
    agreement = comparator.compare_pairs(pairs)
    probable_mask = agreement.is_probable_match(pair_count=len(snapshot.campaigns))
    for pair, is_probable, is_certain in zip(
        pairs, probable_mask, agreement.is_certain_match, strict=True
    ):
        if is_probable and (is_certain or not pair.has_origin_conflict):
            yield pair


def _drop_contradicted_account_renames(
    pairs: Sequence[CandidatePair],
    report_ad_lines: Sequence[ReportAdLine],
    stored_ad_lines: Sequence[AdLine],
    comparator: ObservationComparator,
) -> list[CandidatePair]:
    """Return `pairs` without those that imply an account rename which other ad lines contradict.

    One matching ad line does not prove a rename if the two accounts' ad lines with equal names
    differ in spend on most overlapping days.
    """

    @cache
    def is_contradicted(report_account: PlatformAccount, stored_account: PlatformAccount) -> bool:
        stored_by_label = {
            ad_line.label: ad_line
            for ad_line in stored_ad_lines
            if resolve_origin(ad_line).account == stored_account
        }
        same_name_ad_lines = [
            ad_line
            for ad_line in report_ad_lines
            if ad_line.origin.account == report_account and ad_line.label in stored_by_label
        ]
        agreement = comparator.compare_pairs(
            [
                CandidatePair(ad_line, stored_by_label[ad_line.label])
                for ad_line in same_name_ad_lines
            ]
        )
        return bool(2 * agreement.close_day_count.sum() < agreement.overlap_day_count.sum())

    return [
        pair
        for pair in pairs
        if pair.account_match != AccountMatch.DIFFERENT
        or not is_contradicted(
            pair.report_ad_line.origin.account, resolve_origin(pair.stored_ad_line).account
        )
    ]


def _partition_by_target_campaign(
    campaign_match: CampaignMatch, cross_matches: Mapping[int, CrossCampaignMatch]
) -> Iterator[CampaignMatch]:
    """Split `campaign_match` into one match for each campaign that receives some of its ad lines.

    Ad lines that are not reassigned stay in the matched campaign. If there is none, they go to the
    campaign that receives the most reassigned ad lines.
    """
    [report_campaign] = campaign_match.report_campaigns
    campaign_by_key = {
        ad_line.key: cross_matches[ad_line.key].campaign
        for ad_line in report_campaign.ad_lines
        if ad_line.key in cross_matches
    }
    target_by_key = {
        key: campaign
        for key, campaign in campaign_by_key.items()
        if _can_reassign_to_campaign(campaign, report_campaign)
    }
    duplicate_campaign_ids = frozenset(
        campaign.id for key, campaign in campaign_by_key.items() if key not in target_by_key
    )
    if not target_by_key:
        yield campaign_match._replace(duplicate_campaign_ids=duplicate_campaign_ids)
        return
    target_by_id = {campaign.id: campaign for campaign in target_by_key.values()}
    ad_line_counts = Counter(campaign.id for campaign in target_by_key.values())
    [(most_common_id, _)] = ad_line_counts.most_common(1)
    default_campaign = campaign_match.stored_campaign or target_by_id[most_common_id]
    ad_lines_by_campaign_id = defaultdict(list)
    for ad_line in report_campaign.ad_lines:
        ad_lines_by_campaign_id[target_by_key.get(ad_line.key, default_campaign).id].append(ad_line)
    for campaign_id, ad_lines in ad_lines_by_campaign_id.items():
        is_original = (
            campaign_match.stored_campaign is not None and campaign_id == default_campaign.id
        )
        yield CampaignMatch(
            report_campaigns=[replace(report_campaign, ad_lines=ad_lines)],
            stored_campaign=target_by_id.get(campaign_id, default_campaign),
            ad_line_matches=campaign_match.ad_line_matches if is_original else AdLineMatches(),
            is_reassigned=not is_original,
            duplicate_campaign_ids=duplicate_campaign_ids,
        )


def _can_reassign_to_campaign(campaign: Campaign, report_campaign: ReportCampaign) -> bool:
    """Return True unless the user has named a campaign other than `campaign` for the ad lines."""
    has_same_name = normalize_name(report_campaign.label) in normalize_names(
        [campaign.id, campaign.name]
    )
    return has_same_name or not report_campaign.is_named_by_user
