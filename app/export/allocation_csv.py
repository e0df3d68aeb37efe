"""CSV tables of allocations, which open in Excel with names intact and formulas escaped."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain

from app.domain.allocation import AllocatedLine, Allocation, BaseAllocation, RecommendedAllocation
from app.domain.campaign import Campaign
from app.domain.money import to_json_number
from app.export.instructions import ExportableAllocation, resolve_platform

ALLOCATION_COLUMNS = (
    "date", "campaign_id", "ad_line_id", "budget", "currency", "previous_budget", "limited_by",
    "reason", "expected_reward", "expected_reward_low", "expected_reward_high", "revision",
    "model_version", "notes", "expected_spend", "cost_per_result", "return_on_spend",
    "campaign", "ad_line", "platform",
)  # fmt: skip
RECOMMENDATION_COLUMNS = (
    "date", "campaign_id", "campaign", "ad_line_id", "ad_line", "currency", "current_budget",
    "budget", "limited_by", "reason", "expected_reward", "expected_reward_low",
    "expected_reward_high", "expected_spend", "cost_per_result", "return_on_spend",
    "previous_budget", "platform",
)  # fmt: skip

_FORMULA_PREFIX_PATTERN = re.compile(r"\s*[-=+@]|[\t\r]")

CsvRow = dict[str, object]


def render_allocations_csv(
    exportables: Iterable[ExportableAllocation[Allocation]], failures: Mapping[str, str]
) -> bytes:
    """Return a CSV file of served allocations, with one row per ad line.

    `failures` maps the id of each campaign that has no allocation to the cause. Such a campaign
    gets one row, with no budget and with the cause in `notes`.
    """

    def iter_rows() -> Iterator[CsvRow]:
        for exportable in exportables:
            allocation = exportable.allocation
            campaign_cells = {
                "revision": allocation.revision,
                "model_version": allocation.model_version,
                "notes": " ".join(
                    [*(alert.text for alert in allocation.alerts), *allocation.notes]
                ),
            }
            for ad_line in allocation.ad_lines:
                yield _build_ad_line_row(exportable.campaign, allocation, ad_line) | campaign_cells
        for campaign_id, cause in failures.items():
            yield {"campaign_id": campaign_id, "notes": cause}

    return _render_table(ALLOCATION_COLUMNS, iter_rows())


def render_recommendation_csv(
    exportables: Iterable[ExportableAllocation[RecommendedAllocation]],
) -> bytes:
    """Return a CSV file of recommendations, with each ad line's current and recommended budget."""

    def iter_rows() -> Iterator[CsvRow]:
        for exportable in exportables:
            for ad_line in exportable.allocation.ad_lines:
                row = _build_ad_line_row(exportable.campaign, exportable.allocation, ad_line)
                yield row | {"current_budget": ad_line.current_budget}

    return _render_table(RECOMMENDATION_COLUMNS, iter_rows())


def encode_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Return `rows` as CSV in UTF-8 with a byte order mark. Formulas are not escaped."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    # Without the byte order mark, Excel decodes the file with the system's code page.
    return buffer.getvalue().encode("utf-8-sig")


def _build_ad_line_row(
    campaign: Campaign, allocation: BaseAllocation, ad_line: AllocatedLine
) -> CsvRow:
    stored_ad_line = campaign.ad_lines_by_id.get(ad_line.id)
    return {
        "campaign": campaign.name,
        "ad_line": ad_line.name or (stored_ad_line and stored_ad_line.name),
        "platform": stored_ad_line
        and (stored_ad_line.attributes.get("platform") or resolve_platform(stored_ad_line)),
        "date": allocation.date,
        "campaign_id": allocation.campaign_id,
        "currency": allocation.currency,
        "ad_line_id": ad_line.id,
        "budget": ad_line.budget,
        "previous_budget": ad_line.previous_budget,
        "limited_by": ad_line.limited_by,
        "reason": ad_line.reason,
        "expected_reward": ad_line.expected_reward.mean,
        "expected_reward_low": ad_line.expected_reward.low,
        "expected_reward_high": ad_line.expected_reward.high,
        "expected_spend": ad_line.expected_spend,
        "cost_per_result": ad_line.cost_per_result,
        "return_on_spend": ad_line.return_on_spend,
    }


def _render_table(columns: Sequence[str], rows: Iterable[CsvRow]) -> bytes:
    formatted_rows = (map(_format_cell, map(row.get, columns)) for row in rows)
    return encode_csv(chain([columns], formatted_rows))


def _format_cell(value: object) -> object:
    """Return `value` for a CSV cell, with an apostrophe before text that looks like a formula."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA_PREFIX_PATTERN.match(value) else value
    return to_json_number(value) if isinstance(value, Decimal) else value
