"""Comparison of a report's observations with stored ones, as evidence for matching ad lines.

`ObservationComparator` scores given pairs of ad lines on their overlapping days.
`find_fingerprint_candidates` finds pairs across campaigns without comparing every pair: it groups
the ad lines into blocks by id or name, and joins their observations on day and spend.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.domain.campaign import AdLine
from app.domain.observations import DATE_ORDINAL_BITS, ObservationBatch
from app.domain.origin import Origin, normalize_name
from app.domain.restatements import MAX_SPEND_RESTATEMENT_FRACTION
from app.ingest.matching.candidates import CandidatePair, resolve_origin
from app.ingest.report import ReportAdLine
from app.ingest.rows.amounts import AmountArray
from app.ingest.rows.categorical import CodeArray, RowMask, compute_group_keys, factorize_values

SPEND_ABSOLUTE_TOLERANCE = 0.0051  # covers rounding to the cent
RESTATED_REWARD_TOLERANCE_FRACTION = 0.05
DELAYED_REWARD_TOLERANCE_FRACTION = 0.1
# Ratio of highest to lowest daily spend. An ad line that spends its full budget varies less.
MIN_PATTERN_SPEND_RATIO = 1.1
MIN_PATTERN_DAYS = 3
COMPARISON_BATCH_SIZE = 1000  # pairs of ad lines
# For each threshold that the number of compared pairs exceeds, one more day may agree by chance.
FALSE_MATCH_PAIR_COUNT_THRESHOLDS = (20, 10_000)

_MAX_FINGERPRINT_CENTS = 2**40
_MIN_COMMON_DAY_FRACTION = 0.3  # of a stored ad line's overlapping days


class MetricMatrix(NamedTuple):
    """Spend and reward of K ad lines on the report's D days, with 0 for a missing observation."""

    spend: AmountArray  # (K, D)
    reward: AmountArray  # (K, D)

    @property
    def spend_day_mask(self) -> RowMask:
        """Whether any ad line has spend on each day, with shape (D,)."""
        return self.spend.sum(axis=0) > 0

    @property
    def indices_with_spend(self) -> list[int]:
        return np.flatnonzero(self.spend.any(axis=1)).tolist()

    def select_ad_line(self, index: int) -> MetricMatrix:
        """Return the (1, D) matrix of the ad line at `index`."""
        return MetricMatrix(self.spend[index : index + 1], self.reward[index : index + 1])

    def sum_ad_lines(self) -> MetricMatrix:
        """Return the (1, D) matrix of daily totals."""
        return MetricMatrix(
            self.spend.sum(axis=0, keepdims=True), self.reward.sum(axis=0, keepdims=True)
        )

    def select_days(self, day_mask: RowMask) -> MetricMatrix:
        """Return a copy of the same shape, with 0 on the days where `day_mask` (D,) is false."""
        return MetricMatrix(self.spend * day_mask, self.reward * day_mask)


class AgreementCounts(NamedTuple):
    """Day counts that measure how well K pairs of ad lines agree.

    Each field has shape (K,), and counts a subset of the days that the previous field counts.
    """

    overlap_day_count: CodeArray  # the stored ad line has spend
    close_day_count: CodeArray  # spend is equal within the restatement tolerance
    distinctive_day_count: CodeArray  # an unrelated ad line is unlikely to agree this well
    exact_pattern_day_count: CodeArray  # spend is equal to the cent, and varies from day to day

    @property
    def is_similar(self) -> RowMask:
        """Whether spend is close on at least half of the days, which confirms a name match."""
        return (self.overlap_day_count > 0) & (2 * self.close_day_count >= self.overlap_day_count)

    @property
    def is_dissimilar(self) -> RowMask:
        """Whether spend differs on most overlapping days. False if no days overlap."""
        return 2 * self.close_day_count < self.overlap_day_count

    def is_probable_match(self, pair_count: int = 1) -> RowMask:
        """Return whether the observations alone are enough to match each pair.

        `pair_count` is the number of pairs that were compared. More pairs need more agreeing days.
        """
        coincidental_day_count = np.searchsorted(FALSE_MATCH_PAIR_COUNT_THRESHOLDS, pair_count)
        return (self.distinctive_day_count > coincidental_day_count) & (
            2 * self.distinctive_day_count >= self.overlap_day_count
        )

    @property
    def is_certain_match(self) -> RowMask:
        """Whether the agreement overrides a different account name or parent name.

        Two ad lines that merely spend the same constant budget never qualify.
        """
        return (self.exact_pattern_day_count > 0) & (
            2 * self.exact_pattern_day_count >= self.overlap_day_count
        )


class _BlockedObservations(NamedTuple):
    """Observations grouped into blocks. Only those in the same block are compared."""

    observations: ObservationBatch
    block_codes: CodeArray  # one per observation


class ObservationComparator:
    """Compares report ad lines with stored ad lines on the report's days.

    `report_observations` must be sorted by ad line key.
    """

    def __init__(
        self, report_observations: ObservationBatch, stored_observations: ObservationBatch
    ) -> None:
        self._report_observations = report_observations
        self._stored_observations = stored_observations

    @property
    def observation_batches(self) -> tuple[ObservationBatch, ObservationBatch]:
        """The report's observations and the stored observations."""
        return self._report_observations, self._stored_observations

    def build_report_matrix(self, ad_lines: Sequence[ReportAdLine]) -> MetricMatrix:
        """Return the report's spend and reward for `ad_lines`."""
        return _build_metric_matrix(
            self._report_observations, [ad_line.key for ad_line in ad_lines], self._report_days
        )

    def build_stored_matrix(self, ad_lines: Sequence[AdLine]) -> MetricMatrix:
        """Return the stored spend and reward for `ad_lines`, without provisional observations."""
        return _build_metric_matrix(
            self._settled_observations, [ad_line.key for ad_line in ad_lines], self._report_days
        )

    def compare_pairs(self, pairs: Sequence[CandidatePair]) -> AgreementCounts:
        """Return the agreement counts of `pairs`, computed in batches to limit memory use."""
        report_ad_lines = [pair.report_ad_line for pair in pairs]
        stored_ad_lines = [pair.stored_ad_line for pair in pairs]
        batches = (
            slice(start, start + COMPARISON_BATCH_SIZE)
            for start in range(0, len(report_ad_lines) or 1, COMPARISON_BATCH_SIZE)
        )
        batch_counts = [
            count_agreeing_days(
                self.build_report_matrix(report_ad_lines[batch]),
                self.build_stored_matrix(stored_ad_lines[batch]),
            )
            for batch in batches
        ]
        return AgreementCounts(*np.concatenate(batch_counts, axis=1))

    @cached_property
    def _report_days(self) -> CodeArray:
        return np.unique(self._report_observations.date_ordinal)

    @cached_property
    def _settled_observations(self) -> ObservationBatch:
        """The non-provisional stored observations on the report's days, sorted by ad line key."""
        row_indices = np.flatnonzero(
            ~self._stored_observations.is_provisional
            & np.isin(self._stored_observations.date_ordinal, self._report_days)
        )
        return self._stored_observations[
            row_indices[np.argsort(self._stored_observations.ad_line_key[row_indices])]
        ]


def count_agreeing_days(reported: MetricMatrix, stored: MetricMatrix) -> AgreementCounts:
    """Count the days on which each row of `reported` agrees with the same row of `stored`.

    `stored` has shape (K, D). `reported` has shape (K, D), or (1, D) to compare one ad line with K.
    """
    is_overlap = stored.spend > 0
    is_close = is_overlap & is_spend_close(reported.spend, stored.spend)
    is_exact = (
        is_overlap
        & (np.abs(reported.spend - stored.spend) <= SPEND_ABSOLUTE_TOLERANCE)
        & (reported.spend > 0)
    )
    reward_scale = np.maximum(np.abs(reported.reward), np.abs(stored.reward))
    reward_difference = np.abs(reported.reward - stored.reward)

    has_distinctive_amount = is_exact & _is_distinctive_amount(stored.spend)
    min_spend, max_spend = _compute_spend_range(stored.spend, is_exact)
    is_varying = is_exact & (max_spend > min_spend)
    # Two amounts could be a constant budget and a partial day, so a pattern needs a third amount
    # or a distinctive one.
    is_between = is_exact & (stored.spend > min_spend) & (stored.spend < max_spend)
    is_exact_pattern = is_varying & (has_distinctive_amount | is_between).any(axis=1, keepdims=True)
    is_copy = (
        is_varying
        | has_distinctive_amount
        | (is_exact & (reward_difference <= DELAYED_REWARD_TOLERANCE_FRACTION * reward_scale))
    )
    min_spend, max_spend = _compute_spend_range(stored.spend, is_close)
    has_pattern = max_spend > MIN_PATTERN_SPEND_RATIO * min_spend
    has_pattern &= is_overlap.sum(axis=1, keepdims=True) >= MIN_PATTERN_DAYS
    is_restatement = (
        is_close
        & has_pattern
        & (reward_difference < RESTATED_REWARD_TOLERANCE_FRACTION * reward_scale)
    )
    is_distinctive = is_copy | is_restatement
    return AgreementCounts(
        *(mask.sum(axis=1) for mask in (is_overlap, is_close, is_distinctive, is_exact_pattern))
    )


def is_spend_close(report_spend: AmountArray, stored_spend: AmountArray) -> RowMask:
    """Return whether each `report_spend` equals `stored_spend` within the restatement tolerance."""
    return (
        np.abs(report_spend - stored_spend)
        <= MAX_SPEND_RESTATEMENT_FRACTION * stored_spend + SPEND_ABSOLUTE_TOLERANCE
    )


def compute_spend_fingerprints(observations: ObservationBatch) -> CodeArray:
    """Return one integer per observation that encodes its day and its spend in cents."""
    cents = np.minimum(observations.spend * 100, _MAX_FINGERPRINT_CENTS).round().astype(np.int64)
    return (cents << DATE_ORDINAL_BITS) + observations.date_ordinal


def find_fingerprint_candidates(
    report_ad_lines: Sequence[ReportAdLine],
    stored_ad_lines: Sequence[AdLine],
    report_observations: ObservationBatch,
    stored_observations: ObservationBatch,
) -> list[CandidatePair]:
    """Return the pairs that have the same platform id or name, and equal spend on many days."""
    stored_ad_line_by_key = {ad_line.key: ad_line for ad_line in stored_ad_lines}
    stored_origins = {ad_line.key: resolve_origin(ad_line) for ad_line in stored_ad_lines}
    report_ad_line_by_key = {ad_line.key: ad_line for ad_line in report_ad_lines}
    report_origins = {ad_line.key: ad_line.origin for ad_line in report_ad_lines}
    overlap = stored_observations[
        np.isin(stored_observations.date_ordinal, report_observations.date_ordinal)
    ]
    key_pairs: set[tuple[int, int]] = set()
    for get_blocking_key in (_get_id_blocking_key, _get_name_blocking_key):
        block_codes: dict[str, int] = {}
        reported = _assign_blocks(
            report_observations, report_origins, get_blocking_key, block_codes
        )
        stored = _assign_blocks(overlap, stored_origins, get_blocking_key, block_codes)
        key_pairs.update(_find_pairs_with_common_fingerprints(reported, stored))
    return [
        CandidatePair(report_ad_line_by_key[report_key], stored_ad_line_by_key[stored_key])
        for report_key, stored_key in sorted(key_pairs)
    ]


def _compute_spend_range(spend: AmountArray, mask: RowMask) -> tuple[AmountArray, AmountArray]:
    """Return the minimum and maximum of `spend` (K, D) where `mask` is true, each as (K, 1)."""
    min_spend = spend.min(axis=1, where=mask, initial=np.inf, keepdims=True)
    return min_spend, spend.max(axis=1, where=mask, initial=0.0, keepdims=True)


def _is_distinctive_amount(spend: AmountArray) -> RowMask:
    """Return whether each `spend` has four or more significant digits.

    A round amount such as 125 may be a budget that many ad lines spend in full.
    """
    scaled = spend / 10 ** np.floor(np.log10(np.maximum(spend, SPEND_ABSOLUTE_TOLERANCE)) - 2)
    return ~np.isclose(scaled, scaled.round(), rtol=0, atol=1e-6)


def _build_metric_matrix(
    observations: ObservationBatch, ad_line_keys: Sequence[int], days: CodeArray
) -> MetricMatrix:
    """Pivot `observations`, sorted by ad line key, into a matrix of `ad_line_keys` by `days`."""
    starts = np.searchsorted(observations.ad_line_key, ad_line_keys, "left")
    row_counts = np.searchsorted(observations.ad_line_key, ad_line_keys, "right") - starts
    ad_line_indices = np.arange(len(ad_line_keys)).repeat(row_counts)
    offsets = np.arange(len(ad_line_indices)) - (row_counts.cumsum() - row_counts)[ad_line_indices]
    rows = observations[starts[ad_line_indices] + offsets]
    spend, reward = np.zeros((2, len(ad_line_keys), len(days)))
    cell_indices = (ad_line_indices, np.searchsorted(days, rows.date_ordinal))
    spend[cell_indices], reward[cell_indices] = rows.spend, rows.reward
    return MetricMatrix(spend, reward)


def _get_id_blocking_key(origin: Origin) -> str:
    return origin.platform_id or ""


def _get_name_blocking_key(origin: Origin) -> str:
    return normalize_name(origin.names[-1]) if origin.names else ""


def _assign_blocks(
    observations: ObservationBatch,
    origin_by_key: Mapping[int, Origin],
    get_blocking_key: Callable[[Origin], str],
    block_codes: dict[str, int],
) -> _BlockedObservations:
    """Return the observations that have spend and a blocking key, with their block codes.

    `block_codes` maps each blocking key to its code, and is extended in place with new keys.
    """
    blocking_keys = {
        key: blocking_key
        for key, origin in origin_by_key.items()
        if (blocking_key := get_blocking_key(origin))
    }
    rows = observations[
        (observations.spend > 0) & np.isin(observations.ad_line_key, list(blocking_keys))
    ]
    ad_line_keys, ad_line_indices = np.unique(rows.ad_line_key, return_inverse=True)
    ad_line_codes = [
        block_codes.setdefault(blocking_keys[key], len(block_codes))
        for key in ad_line_keys.tolist()
    ]
    return _BlockedObservations(rows, np.array(ad_line_codes, np.int64)[ad_line_indices])


def _find_pairs_with_common_fingerprints(
    reported: _BlockedObservations, stored: _BlockedObservations
) -> list[tuple[int, int]]:
    """Return (report key, stored key) for ad lines in one block that share enough fingerprints."""
    fingerprint_codes = factorize_values(
        compute_spend_fingerprints(
            ObservationBatch.concatenate([reported.observations, stored.observations])
        )
    )
    join_keys = compute_group_keys(
        np.concatenate([reported.block_codes, stored.block_codes]), fingerprint_codes
    )
    report_join_keys, stored_join_keys = np.split(join_keys, [len(reported.observations)])
    _, report_indices, stored_indices = np.intersect1d(
        report_join_keys, stored_join_keys, return_indices=True
    )
    key_pairs = zip(
        reported.observations.ad_line_key[report_indices].tolist(),
        stored.observations.ad_line_key[stored_indices].tolist(),
        strict=True,
    )
    day_count_by_stored_key = Counter(stored.observations.ad_line_key.tolist())
    return [
        key_pair
        for key_pair, common_day_count in Counter(key_pairs).items()
        if common_day_count >= _MIN_COMMON_DAY_FRACTION * day_count_by_stored_key[key_pair[1]]
    ]
