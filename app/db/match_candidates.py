"""Queries that find the stored campaigns that a report may match."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import (
    Connection,
    Select,
    Text,
    and_,
    any_,
    bindparam,
    func,
    literal_column,
    or_,
    select,
    type_coerce,
)
from sqlalchemy.dialects.postgresql import JSONB

from app.db.expressions import bind_array, matches_any, select_latest_observation_date
from app.db.tables import ad_lines, campaigns

IMPORT_LOCK_ID = 0x62_62_69_6D_70

_ORIGIN = type_coerce(ad_lines.c.origin, JSONB)
_AD_LINE_LABELS = [ad_lines.c.id, ad_lines.c.name, _ORIGIN["platform_id"].astext]
_ACCOUNT_LABELS = [_ORIGIN[field].astext for field in ("account_id", "account_name", "source")]


class CampaignIdentity(NamedTuple):
    """The identifiers of a stored campaign."""

    key: int
    id: str
    name: str | None


class ReportIdentifiers(NamedTuple):
    """The ids and names that occur in a report."""

    ad_line_labels: list[str]
    unique_ids: list[str]  # platform ids that uniquely identify an ad line
    parent_labels: list[str]
    account_labels: list[str]


def _select_related_campaigns() -> Select[int]:
    any_ad_line, any_unique_id, any_parent, any_account = (
        any_(bind_array(field, Text)) for field in ReportIdentifiers._fields
    )
    parent_names = _ORIGIN["parent_names"]
    parent_columns = (_ORIGIN["parent_id"].astext, parent_names[-1].astext, parent_names[0].astext)
    is_same_ad_line = or_(*(column == any_unique_id for column in _AD_LINE_LABELS))
    is_parent = or_(*(column == any_parent for column in _AD_LINE_LABELS))
    is_sibling_or_child = or_(
        *(
            column == any_label
            for column in parent_columns
            for any_label in (any_parent, any_ad_line)
        )
    )
    is_top_level_in_account = and_(
        parent_names.astext.is_(None), or_(*(column == any_account for column in _ACCOUNT_LABELS))
    )
    is_related = or_(is_same_ad_line, is_parent, is_sibling_or_child, is_top_level_in_account)
    return select(ad_lines.c.campaign_key).where(is_related).distinct()


def _select_latest_campaign_per_account() -> Select[int]:
    account = func.coalesce(*_ACCOUNT_LABELS, literal_column("''")).label("account")
    campaign_accounts = (
        select(ad_lines.c.campaign_key, account)
        .where(_ORIGIN["platform"].astext == bindparam("platform", type_=Text))
        .where(account == any_(bind_array("accounts", Text)))
        .distinct()
        .subquery()
    )
    newest_first = (
        select_latest_observation_date(campaign_accounts.c.campaign_key).desc().nulls_last()
    )
    rank = func.row_number().over(partition_by=campaign_accounts.c.account, order_by=newest_first)
    ranked_campaigns = select(campaign_accounts.c.campaign_key, rank.label("rank")).subquery()
    return select(ranked_campaigns.c.campaign_key).where(ranked_campaigns.c.rank == 1)


_SELECT_RELATED_CAMPAIGNS = _select_related_campaigns()
_SELECT_LATEST_CAMPAIGN_PER_ACCOUNT = _select_latest_campaign_per_account()


def acquire_import_lock(connection: Connection) -> None:
    """Take the lock that serializes imports, until the transaction ends.

    Otherwise two concurrent imports could create the same ad lines under different names.
    """
    connection.execute(select(func.pg_advisory_xact_lock(IMPORT_LOCK_ID)))


def list_campaign_identities(connection: Connection) -> list[CampaignIdentity]:
    """Return the key, id and name of every campaign."""
    return [
        CampaignIdentity(*row)
        for row in connection.execute(select(*campaigns.c[CampaignIdentity._fields]))
    ]


def find_campaigns_by_ad_line_labels(
    connection: Connection, ad_line_keys: Collection[int], labels: Collection[str]
) -> set[int]:
    """Return the campaign keys of those `ad_line_keys` whose id or name is in `labels`.

    Platform ids count too, and the comparison is case-insensitive.
    """
    lowercase_labels = [label.lower() for label in labels]
    has_label = or_(
        *(
            matches_any(column, labels)
            | matches_any(func.lower(column, type_=Text), lowercase_labels)
            for column in _AD_LINE_LABELS
        )
    )
    query = select(ad_lines.c.campaign_key).where(
        matches_any(ad_lines.c.key, ad_line_keys), has_label
    )
    return set(connection.scalars(query.distinct()))


def find_related_campaigns(connection: Connection, identifiers: ReportIdentifiers) -> set[int]:
    """Return the keys of campaigns with an ad line that may be related to the report's.

    A related ad line is the same as one in the report, or is its parent, sibling or child, or is a
    top-level ad line of the same account.
    """
    return set(connection.scalars(_SELECT_RELATED_CAMPAIGNS, identifiers._asdict()))


def find_latest_campaign_per_account(
    connection: Connection, platform: str, accounts: list[str]
) -> set[int]:
    """Return the key of the campaign with the newest observations in each of `accounts`.

    The empty string in `accounts` matches ad lines that have no account.
    """
    parameters = {"platform": platform, "accounts": accounts}
    return set(connection.scalars(_SELECT_LATEST_CAMPAIGN_PER_ACCOUNT, parameters))
