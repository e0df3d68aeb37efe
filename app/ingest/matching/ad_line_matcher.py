"""Matching of a report's ad lines to the stored ad lines of one campaign.

Different accounts often use the same ad line names, so the matcher also compares observations to
decide whether the report belongs to a stored account.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np

from app.domain.campaign import AdLine, Campaign
from app.domain.errors import InvalidInputError
from app.domain.origin import PlatformAccount, normalize_name, normalize_names
from app.ingest.matching.candidates import (
    AccountMatch,
    CandidatePair,
    classify_account_match,
    resolve_origin,
    select_one_to_one_pairs,
)
from app.ingest.matching.similarity import (
    SPEND_ABSOLUTE_TOLERANCE,
    ObservationComparator,
    count_agreeing_days,
)
from app.ingest.report import ReportAdLine

MatchMethod = Literal["id", "name", "results"]


class MatchingOptions(NamedTuple):
    """Flags that control which matches must be verified against the observations."""

    should_verify_accounts: bool = False  # a report that names no account may be from another one
    should_verify_names: bool = False  # ad lines with the same name may be different ad lines
    is_replace_allowed: bool = False  # the user has set `replace` to accept the report's values


@dataclass
class AdLineMatches:
    """The stored ad line that each report ad line matches, and the findings about accounts."""

    stored_by_report_key: dict[int, AdLine] = field(default_factory=dict)
    method_by_report_key: dict[int, MatchMethod] = field(default_factory=dict)
    account_mismatches: set[tuple[PlatformAccount, PlatformAccount]] = field(default_factory=set)
    """(report account, stored account) pairs that differ, although their names do not show it."""
    account_aliases: set[tuple[PlatformAccount, PlatformAccount]] = field(default_factory=set)
    """(report account, stored account) pairs that are one account, even if their names differ."""

    @property
    def stored_keys(self) -> set[int]:
        return {ad_line.key for ad_line in self.stored_by_report_key.values()}

    def is_account_compatible(self, account: PlatformAccount, ad_line: AdLine) -> bool:
        """Return whether the stored `ad_line` may belong to the report's `account`."""
        if (account, resolve_origin(ad_line).account) in self.account_aliases:
            return True
        return (
            not self.is_account_mismatch(account, ad_line)
            and classify_account_match(account, ad_line) != AccountMatch.DIFFERENT
        )

    def is_account_mismatch(self, account: PlatformAccount, ad_line: AdLine) -> bool:
        """Return whether `account` and the account of `ad_line` are in `account_mismatches`."""
        return (account, resolve_origin(ad_line).account) in self.account_mismatches


def match_ad_lines(
    report_ad_lines: Sequence[ReportAdLine],
    campaign: Campaign,
    comparator: ObservationComparator,
    options: MatchingOptions,
    known_matches: Sequence[tuple[CandidatePair, MatchMethod]] = (),
) -> AdLineMatches:
    """Match `report_ad_lines` to the ad lines of `campaign`.

    The rules apply in this order: `known_matches`, platform id, name confirmed by observations,
    observations alone, name alone. Raise `InvalidInputError` if a name or an account is ambiguous.
    """
    stored_by_origin = {ad_line.origin: ad_line for ad_line in campaign.ad_lines}
    stored_by_report_key = {
        ad_line.key: stored_by_origin[ad_line.origin]
        for ad_line in report_ad_lines
        if ad_line.origin in stored_by_origin
    }
    is_all_matched = len(stored_by_report_key) == len(report_ad_lines)
    has_unique_origins = len(stored_by_origin) == len(campaign.ad_lines)
    needs_matcher = options.should_verify_accounts or options.should_verify_names or known_matches
    if is_all_matched and has_unique_origins and not needs_matcher:
        return AdLineMatches(
            stored_by_report_key,
            {
                ad_line.key: "id" if ad_line.origin.platform_id else "name"
                for ad_line in report_ad_lines
            },
        )
    matcher = _AdLineMatcher(report_ad_lines, campaign, comparator)
    return matcher.find_matches(options, known_matches)


def find_account_mismatches(
    report_ad_lines: Sequence[ReportAdLine],
    candidates: Sequence[CandidatePair],
    comparator: ObservationComparator,
    options: MatchingOptions,
) -> set[tuple[PlatformAccount, PlatformAccount]]:
    """Return the (report account, stored account) pairs that turn out to be different accounts.

    `candidates` are the pairs of ad lines that have the same id or name.
    """
    pairs_by_accounts = defaultdict(list)
    for pair in candidates:
        account = pair.report_ad_line.origin.account
        is_newly_named = pair.account_match == AccountMatch.NEWLY_NAMED
        if is_newly_named or (options.should_verify_accounts and not account.display_name):
            pairs_by_accounts[account, resolve_origin(pair.stored_ad_line).account].append(pair)
    ad_line_count_by_account = Counter(ad_line.origin.account for ad_line in report_ad_lines)
    return {
        accounts
        for accounts, pairs in pairs_by_accounts.items()
        if _is_different_account(pairs, ad_line_count_by_account[accounts[0]], comparator, options)
    }


class _AdLineMatcher:
    """Applies the rules of `match_ad_lines` in order, and accumulates the matches."""

    def __init__(
        self,
        report_ad_lines: Sequence[ReportAdLine],
        campaign: Campaign,
        comparator: ObservationComparator,
    ) -> None:
        self._report_ad_lines = report_ad_lines
        self._campaign = campaign
        self._comparator = comparator
        self._origin_by_stored_key = {
            ad_line.key: resolve_origin(ad_line) for ad_line in campaign.ad_lines
        }
        self._matches = AdLineMatches()
        self._matched_stored_keys: set[int] = set()
        # Maps each normalized parent name to all known names of the same parent.
        self._parent_aliases_by_name: dict[str, set[str]] = defaultdict(set)
        for origin in self._origin_by_stored_key.values():
            self._add_parent_aliases(origin.parent_names)

    def find_matches(
        self, options: MatchingOptions, known_matches: Sequence[tuple[CandidatePair, MatchMethod]]
    ) -> AdLineMatches:
        """Apply each rule to the ad lines that are still unmatched, and return all matches."""
        for pair, method in known_matches:
            self._accept_one_to_one_pairs([pair], method)
            self._matches.account_aliases.add(
                (
                    pair.report_ad_line.origin.account,
                    self._origin_by_stored_key[pair.stored_ad_line.key].account,
                )
            )
        id_pairs, name_pairs = self._generate_candidates()
        if not known_matches:
            candidates = self._select_eligible_pairs([*id_pairs, *name_pairs])
            self._matches.account_mismatches = find_account_mismatches(
                self._report_ad_lines, candidates, self._comparator, options
            )
        self._accept_one_to_one_pairs(self._select_eligible_pairs(id_pairs), "id")
        eligible_name_pairs = self._select_eligible_pairs(name_pairs)
        name_match_count = len(select_one_to_one_pairs(eligible_name_pairs))
        match_count = name_match_count + len(self._matches.stored_by_report_key)
        if options.should_verify_names or match_count != len(self._report_ad_lines):
            self._accept_one_to_one_pairs(self._select_similar_pairs(eligible_name_pairs), "name")
            self._accept_one_to_one_pairs(
                self._find_observation_matches(self._select_eligible_pairs(name_pairs), options),
                "results",
            )
        self._resolve_name_matches(name_pairs)
        return self._matches

    def _generate_candidates(self) -> tuple[list[CandidatePair], list[CandidatePair]]:
        """Return the pairs with the same id, and the pairs with the same current or former name."""
        stored_by_id, stored_by_name = defaultdict(list), defaultdict(list)
        for stored_ad_line in self._campaign.ad_lines:
            origin = self._origin_by_stored_key[stored_ad_line.key]
            stored_by_id[origin.platform_id or stored_ad_line.id].append(stored_ad_line)
            for name in normalize_names([*origin.names, stored_ad_line.id]):
                stored_by_name[name].append(stored_ad_line)
        id_pairs, name_pairs = [], []
        for report_ad_line in self._report_ad_lines:
            id_pairs += [
                CandidatePair(report_ad_line, stored_ad_line)
                for stored_ad_line in stored_by_id.get(report_ad_line.origin.platform_id or "", ())
            ]
            name_pairs += [
                CandidatePair(report_ad_line, stored_ad_line)
                for stored_ad_line in stored_by_name.get(normalize_name(report_ad_line.label), ())
            ]
        return id_pairs, name_pairs

    def _select_eligible_pairs(self, pairs: Iterable[CandidatePair]) -> list[CandidatePair]:
        """Return the pairs of unmatched ad lines whose accounts, ids and parents are compatible."""
        return [
            pair
            for pair in pairs
            if pair.report_ad_line.key not in self._matches.stored_by_report_key
            and pair.stored_ad_line.key not in self._matched_stored_keys
            if self._matches.is_account_compatible(
                pair.report_ad_line.origin.account, pair.stored_ad_line
            )
            if pair.has_compatible_ids and self._has_compatible_parent(*pair)
        ]

    def _has_compatible_parent(self, report_ad_line: ReportAdLine, stored_ad_line: AdLine) -> bool:
        reported, stored = report_ad_line.origin, self._origin_by_stored_key[stored_ad_line.key]
        has_platform_ids = reported.platform and reported.platform_id and stored.platform_id
        if has_platform_ids or (reported.parent_id and stored.parent_id):
            return True  # `CandidatePair.has_compatible_ids` has already compared the ids
        if not reported.parent_names or not stored.parent_names:
            return True
        return (
            normalize_name(reported.parent_names[-1])
            in self._parent_aliases_by_name[normalize_name(stored.parent_names[-1])]
        )

    def _add_parent_aliases(self, names: Iterable[str]) -> None:
        aliases = normalize_names(names)
        for name in aliases:
            self._parent_aliases_by_name[name] |= aliases

    def _accept_one_to_one_pairs(self, pairs: Sequence[CandidatePair], method: MatchMethod) -> None:
        for report_ad_line, stored_ad_line in select_one_to_one_pairs(pairs):
            self._matches.stored_by_report_key[report_ad_line.key] = stored_ad_line
            self._matches.method_by_report_key[report_ad_line.key] = method
            self._matched_stored_keys.add(stored_ad_line.key)
            stored_parent_names = self._origin_by_stored_key[stored_ad_line.key].parent_names
            self._add_parent_aliases(stored_parent_names + report_ad_line.origin.parent_names)

    def _select_similar_pairs(self, pairs: Sequence[CandidatePair]) -> list[CandidatePair]:
        return list(compress(pairs, self._comparator.compare_pairs(pairs).is_similar))

    def _find_observation_matches(
        self, name_pairs: Sequence[CandidatePair], options: MatchingOptions
    ) -> list[CandidatePair]:
        """Return the pairs of unmatched ad lines whose observations agree.

        Only a certain match can override one of `name_pairs`.
        """
        report_keys = {pair.report_ad_line.key for pair in name_pairs}
        stored_keys = {pair.stored_ad_line.key for pair in name_pairs}

        def needs_certain_match(pair: CandidatePair) -> bool:
            has_name_match = (
                pair.report_ad_line.key in report_keys or pair.stored_ad_line.key in stored_keys
            )
            return options.should_verify_accounts or has_name_match or pair.has_origin_conflict

        return [
            pair
            for pair, is_certain in self._iter_observation_candidates()
            if pair.has_compatible_ids
            and self._matches.is_account_compatible(
                pair.report_ad_line.origin.account, pair.stored_ad_line
            )
            if is_certain or not needs_certain_match(pair)
        ]

    def _iter_observation_candidates(self) -> Iterator[tuple[CandidatePair, bool]]:
        """Yield each probable match among the unmatched ad lines, and whether it is certain."""
        report_ad_lines = [
            ad_line
            for ad_line in self._report_ad_lines
            if ad_line.key not in self._matches.stored_by_report_key
        ]
        accounts = {ad_line.origin.account for ad_line in report_ad_lines}
        stored_ad_lines = [
            ad_line
            for ad_line in self._campaign.ad_lines
            if ad_line.key not in self._matched_stored_keys
            if any(self._matches.is_account_compatible(account, ad_line) for account in accounts)
        ]
        report_matrix = self._comparator.build_report_matrix(report_ad_lines)
        stored_matrix = self._comparator.build_stored_matrix(stored_ad_lines)
        if not stored_matrix.spend.any():
            return
        pair_count = len(report_ad_lines) * len(stored_ad_lines)
        for report_index, ad_line in enumerate(report_ad_lines):
            agreement = count_agreeing_days(
                report_matrix.select_ad_line(report_index), stored_matrix
            )
            for stored_index in np.flatnonzero(agreement.is_probable_match(pair_count=pair_count)):
                pair = CandidatePair(ad_line, stored_ad_lines[stored_index])
                yield pair, agreement.is_certain_match[stored_index]

    def _resolve_name_matches(self, name_pairs: Sequence[CandidatePair]) -> None:
        """Match the remaining ad lines by name alone.

        If several stored ad lines have had a name, prefer the one in the same account, then the
        one that has the name now, then the one that has the name now and is running.
        """

        def matches_current_name(pair: CandidatePair) -> bool:
            return (
                pair.report_ad_line.label
                in self._origin_by_stored_key[pair.stored_ad_line.key].names[-1:]
            )

        def is_same_account(pair: CandidatePair) -> bool:
            return pair.account_match == AccountMatch.SAME

        def is_running_with_name(pair: CandidatePair) -> bool:
            return matches_current_name(pair) and not pair.stored_ad_line.is_stopped_by_platform

        self._accept_one_to_one_pairs(self._select_eligible_pairs(name_pairs), "name")
        for is_preferred in (is_same_account, matches_current_name, is_running_with_name):
            self._accept_one_to_one_pairs(
                list(filter(is_preferred, self._select_eligible_pairs(name_pairs))), "name"
            )
        # The matches above may have left other pairs without a competing candidate.
        self._accept_one_to_one_pairs(self._select_eligible_pairs(name_pairs), "name")
        if ambiguous_pairs := self._select_eligible_pairs(name_pairs):
            self._reject_ambiguous_pairs(ambiguous_pairs)

    def _reject_ambiguous_pairs(self, pairs: Sequence[CandidatePair]) -> None:
        """Raise `InvalidInputError` unless every report ad line in `pairs` is clearly new.

        An ad line is clearly new if it has only one candidate and their spend is dissimilar.
        """
        candidate_counts = Counter(pair.report_ad_line.key for pair in pairs)
        for (report_ad_line, _), is_dissimilar in zip(
            pairs, self._comparator.compare_pairs(pairs).is_dissimilar, strict=True
        ):
            if candidate_counts[report_ad_line.key] > 1 or not is_dissimilar:
                raise InvalidInputError(
                    f"Several ad lines are called {report_ad_line.label!r}, in the file or in "
                    f"campaign {self._campaign.id!r}, so the match is ambiguous. Add the id "
                    "columns, name the account with source, or include some days that are stored "
                    "already.",
                    "source",
                )


def _is_different_account(
    pairs: Sequence[CandidatePair],
    report_ad_line_count: int,
    comparator: ObservationComparator,
    options: MatchingOptions,
) -> bool:
    """Return whether the report account of `pairs` differs from their stored account.

    `report_ad_line_count` is the number of ad lines that the report has for its account. Raise
    `InvalidInputError` if the data cannot decide.
    """
    report_ad_line, stored_ad_line = pairs[0]
    agreement = comparator.compare_pairs(pairs)
    overlap_day_count = agreement.overlap_day_count.sum()
    if not report_ad_line.origin.account.display_name:
        is_consistent = (
            2 * agreement.close_day_count.sum() > overlap_day_count
            or 2 * agreement.distinctive_day_count.sum() >= overlap_day_count
        )
        return not is_consistent and _is_different_unnamed_account(pairs, comparator, options)
    if overlap_day_count:
        return bool(2 * agreement.distinctive_day_count.sum() < overlap_day_count)
    if stored_ad_line.origin is None:
        return False
    if 2 * len({pair.report_ad_line.key for pair in pairs}) < report_ad_line_count:
        return True
    # The export may simply have gained an account column. A new `source`, however, usually means
    # a second account.
    if (
        report_ad_line.origin.source or stored_ad_line.origin.account.display_name
    ) and not options.is_replace_allowed:
        raise InvalidInputError(
            f"{report_ad_line.label!r} and other ad lines in this file are stored, but not under "
            "this account's name, and no days overlap. Include some days that are stored already, "
            "so that the accounts can be compared. If it is the same account, you can set replace.",
            "source",
        )
    return False


def _is_different_unnamed_account(
    pairs: Sequence[CandidatePair], comparator: ObservationComparator, options: MatchingOptions
) -> bool:
    """Return whether the disagreeing spend of `pairs` shows two different unnamed accounts.

    If one side always spends less, it may be a filtered export of the other. In that case raise
    `InvalidInputError`, unless a partial last day explains it or `replace` is set.
    """
    reported = comparator.build_report_matrix([pair.report_ad_line for pair in pairs])
    stored = comparator.build_stored_matrix([pair.stored_ad_line for pair in pairs])
    differences = (reported.spend - stored.spend)[(reported.spend > 0) & (stored.spend > 0)]
    is_lower = (differences < SPEND_ABSOLUTE_TOLERANCE).all()
    is_higher = (differences > -SPEND_ABSOLUTE_TOLERANCE).all()
    if not len(differences) or not (is_lower or is_higher):
        return True
    is_only_last_day_shared = (
        len(stored.spend_day_mask) > 1 and not stored.spend_day_mask[:-1].any()
    )
    is_last_day_partial = is_lower and is_only_last_day_shared
    if is_last_day_partial or options.is_replace_allowed:
        return False
    raise InvalidInputError(
        f"Another file also has {pairs[0].report_ad_line.label!r} and other ad lines of this file "
        "on the same days, and one of the two always has less spend. If that file is filtered, "
        "omit it. If they are two accounts, give each file its own source. To use the newer "
        "file's numbers, set replace.",
        "source",
    )
