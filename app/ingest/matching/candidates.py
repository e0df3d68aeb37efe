"""The stored data that a report is matched against, and comparison by ids and names.

Nothing here compares observations; `similarity` does that.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import NamedTuple

from app.domain.campaign import AdLine, Campaign
from app.domain.ids import derive_id
from app.domain.observation_merge import compute_date_ranges_by_key
from app.domain.observations import ObservationBatch
from app.domain.origin import Origin, PlatformAccount, normalize_names
from app.ingest.report import ReportAdLine
from app.ingest.vocabulary import to_lookup_key


@dataclass(frozen=True)
class StoredSnapshot:
    """The stored campaigns that a report may affect, and their relevant observations."""

    campaigns: Sequence[Campaign] = ()
    # Covers the report's days and each campaign's last week. If a campaign has data after the
    # report ends, it also covers the part of its last four weeks that follows the report.
    observations: ObservationBatch = field(default_factory=ObservationBatch.create_empty)
    other_campaign_ids: Collection[str] = ()  # of stored campaigns that are not in `campaigns`
    # Keys of the ad lines whose recommended budget was 0 for the report's last day or later.
    recommended_pause_keys: Collection[int] = ()

    @cached_property
    def campaign_by_ad_line_key(self) -> dict[int, Campaign]:
        return {
            ad_line.key: campaign for campaign in self.campaigns for ad_line in campaign.ad_lines
        }

    def find_first_day(self, ad_lines: Sequence[AdLine]) -> int:
        """Return the first date ordinal that `observations` has for `ad_lines`, or 0 if none."""
        return min(
            (
                self._day_range_by_ad_line_key[ad_line.key][0]
                for ad_line in ad_lines
                if ad_line.key in self._day_range_by_ad_line_key
            ),
            default=0,
        )

    def find_last_day(self, ad_lines: Sequence[AdLine]) -> int:
        """Return the last date ordinal that `observations` has for `ad_lines`, or 0 if none."""
        return max(
            (
                self._day_range_by_ad_line_key[ad_line.key][1]
                for ad_line in ad_lines
                if ad_line.key in self._day_range_by_ad_line_key
            ),
            default=0,
        )

    @cached_property
    def _day_range_by_ad_line_key(self) -> dict[int, tuple[int, int]]:
        date_ranges = compute_date_ranges_by_key(
            self.observations.ad_line_key, self.observations.date_ordinal
        )
        return {
            key: (first.toordinal(), last.toordinal()) for key, (first, last) in date_ranges.items()
        }


class AccountMatch(Enum):
    """How a report's account relates to a stored ad line's account, judged by ids and names."""

    SAME = auto()
    AMBIGUOUS = auto()  # nothing conflicts, but one side has a field that the other lacks
    NEWLY_NAMED = auto()  # the report names its account with a field that the stored one lacks
    DIFFERENT = auto()


class CandidatePair(NamedTuple):
    """A report ad line and a stored ad line that may be the same."""

    report_ad_line: ReportAdLine
    stored_ad_line: AdLine

    @property
    def account_match(self) -> AccountMatch:
        return classify_account_match(self.report_ad_line.origin.account, self.stored_ad_line)

    def matches_origin_fields(self, *field_names: str) -> bool:
        """Return whether the origins agree on each of `field_names` that is set in both."""
        reported, stored = self.report_ad_line.origin, resolve_origin(self.stored_ad_line)
        value_pairs = ((getattr(reported, name), getattr(stored, name)) for name in field_names)
        return all(first == second for first, second in value_pairs if first and second)

    @property
    def has_compatible_ids(self) -> bool:
        return self.matches_origin_fields("level", "platform_id", "parent_id")

    @property
    def has_origin_conflict(self) -> bool:
        """Whether the origins differ in more than the ad line's name.

        Such a pair needs a certain match of observations, not just a probable one.
        """
        report_parents = normalize_names(self.report_ad_line.origin.parent_names)
        stored_parents = normalize_names(resolve_origin(self.stored_ad_line).parent_names)
        if report_parents and stored_parents and report_parents.isdisjoint(stored_parents):
            return True
        is_account_unknown = (
            self.stored_ad_line.origin is None and self.account_match == AccountMatch.AMBIGUOUS
        )
        is_same_account = self.account_match == AccountMatch.SAME or is_account_unknown
        return not (is_same_account and self.matches_origin_fields("platform_id", "parent_id"))


def resolve_origin(ad_line: AdLine) -> Origin:
    """Return the origin of `ad_line`, or build one from its id and name if it has none."""
    if ad_line.origin:
        return ad_line.origin
    names = (ad_line.id, ad_line.name) if ad_line.name else (ad_line.id,)
    return Origin(platform_id=infer_platform_id(ad_line), names=names)


def infer_platform_id(entity: AdLine | Campaign) -> str | None:
    """Return the id of `entity` if it is numeric and not derived from its name, or else None.

    Any other id may have been chosen by the user.
    """
    is_derived_from_name = entity.name is not None and entity.id == derive_id(entity.name)
    return entity.id if entity.id.isdecimal() and not is_derived_from_name else None


def classify_account_match(account: PlatformAccount, ad_line: AdLine) -> AccountMatch:
    """Return how the report's `account` relates to the account of the stored `ad_line`."""
    if ad_line.origin:
        return _compare_accounts(account, ad_line.origin.account)
    # An ad line without an origin may come from a report that already had account columns, so only
    # a label (the `source` option) counts as a new name.
    if account.label:
        return AccountMatch.NEWLY_NAMED
    return _compare_accounts(PlatformAccount(), account)


def can_be_renamed_account(account: PlatformAccount, ad_line: AdLine) -> bool:
    """Return whether `account` and the account of `ad_line` conflict in nothing but their names."""
    stored_account = ad_line.origin.account if ad_line.origin else PlatformAccount()
    return (
        _compare_accounts(account._replace(name=None), stored_account._replace(name=None))
        != AccountMatch.DIFFERENT
    )


def select_one_to_one_pairs(pairs: Sequence[CandidatePair]) -> list[CandidatePair]:
    """Return the `pairs` in which neither ad line appears in another pair."""
    report_counts = Counter(pair.report_ad_line.key for pair in pairs)
    stored_counts = Counter(pair.stored_ad_line.key for pair in pairs)
    return [
        pair
        for pair in pairs
        if report_counts[pair.report_ad_line.key] == stored_counts[pair.stored_ad_line.key] == 1
    ]


@lru_cache(maxsize=2**12)
def _compare_accounts(reported: PlatformAccount, stored: PlatformAccount) -> AccountMatch:
    if reported.platform and stored.platform and reported.platform != stored.platform:
        return AccountMatch.DIFFERENT
    # The most reliable identifier that both accounts have decides.
    identifier_pairs = (
        (reported.id, stored.id),
        (reported.name, stored.name),
        (reported.label, stored.label),
    )
    for first, second in identifier_pairs:
        if first and second:
            return (
                AccountMatch.SAME
                if _normalize_account_identifier(first) == _normalize_account_identifier(second)
                else AccountMatch.DIFFERENT
            )
    if _collect_account_identifiers(reported) & _collect_account_identifiers(stored):
        return AccountMatch.SAME
    if reported.display_name:
        return AccountMatch.NEWLY_NAMED
    return AccountMatch.SAME if reported == stored else AccountMatch.AMBIGUOUS


def _collect_account_identifiers(account: PlatformAccount) -> set[str]:
    return {
        _normalize_account_identifier(identifier)
        for identifier in (account.name, account.id, account.label)
        if identifier
    }


def _normalize_account_identifier(identifier: str) -> str:
    """Return `identifier` in a form that ignores dashes and Meta's "act_" prefix."""
    return to_lookup_key(identifier.removeprefix("act_")) or identifier
