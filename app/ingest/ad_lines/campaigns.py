"""Grouping of a report's ad lines into campaigns, and resolution of each campaign's currency.

A currency hint is the tuple of currencies that one symbol, cell, title row or option allows.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from app.domain.errors import InvalidInputError
from app.ingest.ad_lines.identities import RowIdentities
from app.ingest.formats.currencies import intersect_currencies, parse_currency_candidates
from app.ingest.report import DEFAULT_CAMPAIGN_NAME, CampaignKind, ReportAdLine, ReportCampaign
from app.ingest.rows.amounts import CurrencyCandidates
from app.ingest.rows.categorical import CodeArray, compute_group_keys
from app.ingest.rows.table import ReportTable

_TITLE_CURRENCY_PATTERN = re.compile(r'\W*Currency:? +"?([A-Z]{3})\W*')


def build_report_campaigns(
    ad_lines: Sequence[ReportAdLine],
    identities: RowIdentities,
    latest_row_indices: CodeArray,
    campaign_option: str | None,
    hints_by_campaign: dict[int, list[CurrencyCandidates]],
) -> list[ReportCampaign]:
    """Return the campaigns that `ad_lines` form.

    `latest_row_indices` is indexed by ad line key, and `hints_by_campaign` by campaign code.
    """
    campaign_codes = identities.campaign_code[latest_row_indices].tolist()
    parent_cells = identities.parent_name.take_values(latest_row_indices)
    campaigns = []
    for campaign_code, group in groupby(ad_lines, lambda ad_line: campaign_codes[ad_line.key]):
        campaign_ad_lines = list(group)
        kind, platform_id, names = _identify_campaign(
            campaign_ad_lines[-1], campaign_option, parent_cells[campaign_ad_lines[-1].key]
        )
        label = names[0] if names else platform_id
        currencies = reconcile_currencies(hints_by_campaign[campaign_code], f"Campaign {label!r}")
        campaigns.append(ReportCampaign(kind, platform_id, names, currencies, campaign_ad_lines))
    return campaigns


def collect_campaign_currencies(
    table: ReportTable, campaign_codes: CodeArray, file_hints: Sequence[CurrencyCandidates]
) -> dict[int, list[CurrencyCandidates]]:
    """Return the currency hints by campaign code: `file_hints`, then those of its own rows."""
    hints: dict[int, list[CurrencyCandidates]] = defaultdict(lambda: list(file_hints))
    if "currency" in table.text_columns:
        column = table.text_columns["currency"]
        pair_keys = compute_group_keys(campaign_codes, column.codes)
        first_rows = np.unique(pair_keys, return_index=True)[1]
        for campaign_code, cell in zip(
            campaign_codes[first_rows].tolist(), column.take_values(first_rows), strict=True
        ):
            if cell:
                hints[campaign_code].append(validate_currency_text(cell, "file"))
    return hints


def extract_title_currencies(title_rows: Iterable[str]) -> list[CurrencyCandidates]:
    """Return a currency hint for each title row such as "Currency: EUR"."""
    codes = (match[1] for row in title_rows if (match := _TITLE_CURRENCY_PATTERN.fullmatch(row)))
    return list(filter(None, map(parse_currency_candidates, codes)))


def validate_currency_text(text: str, field: str) -> CurrencyCandidates:
    """Return the currencies that `text` may mean, or raise `InvalidInputError` for `field`."""
    candidates = parse_currency_candidates(text)
    if not candidates:
        raise InvalidInputError(f"{text[:40]!r} is not a currency. Use a code such as USD.", field)
    return candidates


def reconcile_currencies(hints: Sequence[CurrencyCandidates], subject: str) -> CurrencyCandidates:
    """Return the currencies that all `hints` allow, or () if there are no hints.

    Raise `InvalidInputError`, with a message that starts with `subject`, if they conflict.
    """
    if not hints:
        return ()
    currencies = intersect_currencies(hints)
    if not currencies:
        conflicting_codes = ", ".join(sorted({hint[0] for hint in hints}))
        raise InvalidInputError(
            f"{subject} has more than one currency: {conflicting_codes}. Money is never converted: "
            "export one currency, and omit the currency option or set it to that currency.",
            "currency",
        )
    return currencies


def _identify_campaign(
    ad_line: ReportAdLine, campaign_option: str | None, parent_cell: str
) -> tuple[CampaignKind, str | None, tuple[str, ...]]:
    """Return the kind, platform id and names of the campaign that `ad_line` belongs to."""
    origin = ad_line.origin
    if campaign_option:
        return "option", None, (campaign_option,)
    if origin.parent_id or origin.parent_names:
        return "parent" if origin.level else "own", origin.parent_id, origin.parent_names
    name = origin.account.display_name or DEFAULT_CAMPAIGN_NAME
    # Ad lines without a portfolio may be stored under the placeholder, such as "No portfolio".
    return "account", origin.account_id, (name, parent_cell) if parent_cell else (name,)
