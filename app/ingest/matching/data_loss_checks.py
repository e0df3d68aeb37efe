"""Checks that reject a report which would overwrite stored observations with wrong values.

Provisional observations are exempt, because they were stored before their day had ended.
"""

import datetime as dt
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from app.domain.errors import InvalidInputError
from app.domain.objective import Objective
from app.domain.observations import ObservationBatch
from app.ingest.report import Report
from app.ingest.rows.amounts import AmountArray
from app.ingest.rows.categorical import (
    CodeArray,
    RowMask,
    compute_group_keys,
    factorize_values,
    sum_by_group,
)

# Some loss is normal: platforms restate spend by a few percent, and reward by cancelled orders.
MAX_CAMPAIGN_LOSS_FRACTION = 0.2
MAX_AD_LINE_OR_DAY_LOSS_FRACTION = 0.5
SPEND_MISMATCH_FRACTION = 0.1
NEGLIGIBLE_LOSS_FRACTION = 0.05  # of the campaign's daily mean
MIN_SIGNIFICANT_ROW_COUNT = 3  # with fewer rows, each may simply have had an order cancelled
MIN_SIGNIFICANT_REWARD_LOSS = 5
DATA_LOSS_HINT = (
    "If the file is filtered, truncated or older than the stored data, export it again in full. "
    "If it is from another account, name that account with source. To store it as it is, set "
    "replace."
)


class _LossScope(NamedTuple):
    """A grouping of restated rows, such as by campaign or ad line, and the loss it tolerates."""

    group_codes: CodeArray  # one per row
    max_loss_fraction: float
    min_zeroed_row_count: int  # rows that must decrease for a drop to zero reward to be significant
    format_label: Callable[[int], str]  # names a group, given the index of one of its rows

    def sum_within_group(self, values: AmountArray | RowMask) -> AmountArray:
        """Return, for each row, the sum of `values` over the row's group."""
        return sum_by_group(self.group_codes, values)[self.group_codes]


def check_data_loss(
    report: Report,
    before: ObservationBatch,
    after: ObservationBatch,
    objective: Objective,
    report_description: str = "The file",
) -> None:
    """Raise `InvalidInputError` if replacing `before` with `after` loses too much spend or reward.

    The two batches are aligned row by row, and both use the ad line keys of `report`.
    `report_description` names the source of `after` in the error message.
    """
    is_settled = ~before.is_provisional
    before, after = before[is_settled], after[is_settled]
    values_by_metric = {"spend": (before.spend, after.spend)}
    if objective.is_additive:
        values_by_metric[objective.name] = (before.reward, after.reward)
    for metric, (old_values, new_values) in values_by_metric.items():
        if not (new_values < old_values).any():
            continue
        campaign_indices = report.campaign_indices[before.ad_line_key]
        negligible_loss = NEGLIGIBLE_LOSS_FRACTION * _compute_campaign_daily_mean(
            np.abs(old_values), campaign_indices, before.date_ordinal
        )
        for scope in _iter_loss_scopes(report, before):
            has_loss = _is_excessive_loss(scope, old_values, new_values, negligible_loss)
            if metric != "spend":
                has_loss &= _is_significant_reward_loss(scope, old_values, new_values, objective)
            if has_loss.any():
                row_index = int(has_loss.argmax())
                is_in_group = scope.group_codes == scope.group_codes[row_index]
                row_mask = is_in_group & (new_values < old_values)
                raise InvalidInputError(
                    f"{report_description} would lower the {metric} of "
                    f"{scope.format_label(row_index)} from {old_values[row_mask].sum():,.2f} to "
                    f"{new_values[row_mask].sum():,.2f}, in "
                    f"{_format_observation_range(before.date_ordinal[row_mask])}. {DATA_LOSS_HINT}",
                    "replace",
                )


def check_uncertain_match_spend(
    report: Report, before: ObservationBatch, after: ObservationBatch, is_uncertain: RowMask
) -> None:
    """Raise `InvalidInputError` if spend changes on most of the rows where `is_uncertain` is true.

    Those rows may belong to another account. Its spend could be higher or only slightly lower,
    which `check_data_loss` would accept. `before` and `after` are aligned as for that function.
    """
    campaign_indices = report.campaign_indices[before.ad_line_key]
    last_days = np.zeros(len(report.campaigns), np.int64)
    np.maximum.at(last_days, campaign_indices, before.date_ordinal)
    is_earlier = before.date_ordinal < last_days[campaign_indices]
    is_compared = is_uncertain & ~before.is_provisional & (before.spend > 0)
    is_changed = np.abs(after.spend - before.spend) > SPEND_MISMATCH_FRACTION * before.spend
    # The last stored day may have been partial. It counts only if there is no earlier day to
    # compare and the report also ends on it.
    has_earlier = sum_by_group(campaign_indices, is_compared & is_earlier)[campaign_indices] > 0
    is_report_end = before.date_ordinal == report.read_summary.last_date.toordinal()
    is_compared &= is_earlier | (~has_earlier & is_report_end)
    campaign_scope, _, ad_line_scope, _ = _iter_loss_scopes(report, before)
    for scope, min_row_count in ((campaign_scope, 1), (ad_line_scope, MIN_SIGNIFICANT_ROW_COUNT)):
        row_counts = sum_by_group(scope.group_codes, is_compared)
        changed_counts = sum_by_group(scope.group_codes, is_compared & is_changed)
        is_mismatch = (2 * changed_counts > row_counts) & (row_counts >= min_row_count)
        if is_mismatch.any():
            row_mask = is_compared & (scope.group_codes == is_mismatch.argmax())
            raise InvalidInputError(
                f"The file would change the spend of {scope.format_label(int(row_mask.argmax()))} "
                f"from {before.spend[row_mask].sum():,.2f} to {after.spend[row_mask].sum():,.2f}, "
                f"in {_format_observation_range(before.date_ordinal[row_mask])}, and does not show "
                "that it is the same ad line or account. If it is from another account, name that "
                "account with source. To store it as it is, set replace.",
                "replace",
            )


def _iter_loss_scopes(report: Report, rows: ObservationBatch) -> Iterator[_LossScope]:
    """Yield the groupings of `rows` by campaign, by campaign and day, by ad line, and by row."""
    campaign_indices = report.campaign_indices[rows.ad_line_key]

    def format_campaign(row_index: int) -> str:
        return repr(report.campaigns[campaign_indices[row_index]].label)

    def format_ad_line(row_index: int) -> str:
        return repr(report.ad_lines[rows.ad_line_key[row_index]].label)

    yield _LossScope(campaign_indices, MAX_CAMPAIGN_LOSS_FRACTION, 2, format_campaign)
    day_codes = factorize_values(compute_group_keys(campaign_indices, rows.date_ordinal))
    row_codes = np.arange(len(rows))
    for group_codes, format_label in (
        (day_codes, format_campaign),
        (rows.ad_line_key, format_ad_line),
        (row_codes, format_ad_line),
    ):
        yield _LossScope(
            group_codes, MAX_AD_LINE_OR_DAY_LOSS_FRACTION, MIN_SIGNIFICANT_ROW_COUNT, format_label
        )


def _compute_campaign_daily_mean(
    values: AmountArray, campaign_indices: CodeArray, days: CodeArray
) -> AmountArray:
    """Return, for each row, the mean daily total of `values` in the row's campaign."""
    first_row_indices = np.unique(compute_group_keys(campaign_indices, days), return_index=True)[1]
    day_counts = np.bincount(campaign_indices[first_row_indices])
    return np.bincount(campaign_indices, values)[campaign_indices] / day_counts[campaign_indices]


def _is_excessive_loss(
    scope: _LossScope,
    old_values: AmountArray,
    new_values: AmountArray,
    negligible_loss: AmountArray,
) -> RowMask:
    """Return, for each row, whether its group loses more than `scope` tolerates."""
    loss = scope.sum_within_group(np.maximum(old_values - new_values, 0))
    max_loss = scope.max_loss_fraction * scope.sum_within_group(np.abs(old_values))
    return (loss > max_loss) & (loss > negligible_loss)


def _is_significant_reward_loss(
    scope: _LossScope, old_reward: AmountArray, new_reward: AmountArray, objective: Objective
) -> RowMask:
    """Return, for each row, whether its group loses more than a few refunds could explain."""
    lowered_count = scope.sum_within_group(new_reward < old_reward)
    net_loss = scope.sum_within_group(old_reward - new_reward)
    is_large = net_loss >= MIN_SIGNIFICANT_REWARD_LOSS
    is_widespread = (lowered_count >= MIN_SIGNIFICANT_ROW_COUNT) & is_large
    is_widespread &= net_loss > scope.max_loss_fraction * scope.sum_within_group(np.abs(old_reward))
    # A large loss implies several orders only for a count. Any amount of revenue may be one order.
    has_many_losses = (lowered_count >= scope.min_zeroed_row_count) | (
        is_large & (not objective.is_monetary)
    )
    return is_widespread | (has_many_losses & (scope.sum_within_group(new_reward != 0) == 0))


def _format_observation_range(days: CodeArray) -> str:
    first, last = (dt.date.fromordinal(int(day)) for day in (days.min(), days.max()))
    subject = "1 stored observation" if len(days) == 1 else f"{len(days):,} stored observations"
    return f"{subject} for {first}" if first == last else f"{subject} from {first} to {last}"
