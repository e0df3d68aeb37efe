"""The columns in which each platform's bulk export has its ids, budgets and statuses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from app.domain.bulk_file import StatusChange
from app.ingest.vocabulary import to_lookup_key

ColumnNames = tuple[str, ...]  # alternative names of one column, in order of preference


@dataclass(frozen=True)
class BudgetLevelColumns:
    """The columns of one account level that can have a daily budget, such as campaign."""

    level: str
    id_columns: ColumnNames
    name_columns: ColumnNames
    budget_columns: ColumnNames
    status_columns: ColumnNames
    budget_type_columns: ColumnNames = ()
    parent_name_columns: ColumnNames = ()
    parent_status_columns: ColumnNames = ()
    # Contains "Campaign" in this level's rows. Other rows are for keywords, ads and so on.
    entity_type_columns: ColumnNames = ()
    # Contains the name of the shared budget, if one is used instead of the entity's own budget.
    shared_budget_columns: ColumnNames = ()


@dataclass(frozen=True)
class BulkExportLayout:
    """The format of one platform's bulk export."""

    platform: str
    # A header matches this layout if it has every column of at least one signature.
    header_signatures: Sequence[ColumnNames]
    budget_levels: Sequence[BudgetLevelColumns]
    status_by_switch: Mapping[StatusChange, str]
    # Additional values to write for every edited entity, by column name.
    changed_row_values: Mapping[str, str] = field(default_factory=dict)


ACCOUNT_ID_COLUMNS = ("Customer ID", "Account ID", "Ad Account ID", "Advertiser ID", "Parent Id")
ACCOUNT_NAME_COLUMNS = ("Account Name", "Account")
CURRENCY_COLUMNS = ("Currency", "Currency code", "Budget currency", "Account currency")
_CAMPAIGN_IDENTITY_COLUMNS = {
    "id_columns": ("Campaign ID",),
    "name_columns": ("Campaign Name", "Campaign"),
}

BULK_EXPORT_LAYOUTS = (
    BulkExportLayout(
        platform="amazon",
        header_signatures=[("Entity", "Operation")],
        budget_levels=[
            BudgetLevelColumns(
                "campaign",
                **_CAMPAIGN_IDENTITY_COLUMNS,
                budget_columns=("Daily Budget", "Budget"),
                status_columns=("State",),
                budget_type_columns=("Budget Type",),
                entity_type_columns=("Entity",),
            )
        ],
        status_by_switch={"on": "enabled", "off": "paused"},
        changed_row_values={"Operation": "Update"},
    ),
    BulkExportLayout(
        platform="microsoft",
        header_signatures=[("Type", "Id", "Parent Id")],
        budget_levels=[
            BudgetLevelColumns(
                "campaign",
                id_columns=("Id",),
                name_columns=("Campaign",),
                budget_columns=("Budget",),
                status_columns=("Status",),
                budget_type_columns=("Budget Type",),
                entity_type_columns=("Type",),
                shared_budget_columns=("Budget Name",),
            )
        ],
        status_by_switch={"on": "Active", "off": "Paused"},
    ),
    BulkExportLayout(
        platform="tiktok",
        header_signatures=[("Ad Group Budget Amount",), ("Campaign Budget Amount",)],
        budget_levels=[
            BudgetLevelColumns(
                "ad_group",
                id_columns=("Ad Group ID",),
                name_columns=("Ad Group Name",),
                budget_columns=("Ad Group Budget Amount",),
                status_columns=("Ad Group Status",),
                budget_type_columns=("Ad Group Budget Type",),
                parent_name_columns=("Campaign Name",),
                parent_status_columns=("Campaign Status",),
            ),
            BudgetLevelColumns(
                "campaign",
                **_CAMPAIGN_IDENTITY_COLUMNS,
                budget_columns=("Campaign Budget Amount",),
                status_columns=("Campaign Status",),
                budget_type_columns=("Campaign Budget Type",),
            ),
        ],
        status_by_switch={"on": "On", "off": "Off"},
    ),
    BulkExportLayout(
        platform="meta",
        header_signatures=[("Ad Set Daily Budget",), ("Campaign Daily Budget", "Campaign Name")],
        budget_levels=[
            BudgetLevelColumns(
                "ad_group",
                id_columns=("Ad Set ID",),
                name_columns=("Ad Set Name",),
                budget_columns=("Ad Set Daily Budget",),
                status_columns=("Ad Set Run Status", "Ad Set Status"),
                parent_name_columns=("Campaign Name",),
                parent_status_columns=("Campaign Status",),
            ),
            BudgetLevelColumns(
                "campaign",
                **_CAMPAIGN_IDENTITY_COLUMNS,
                budget_columns=("Campaign Daily Budget",),
                status_columns=("Campaign Status",),
            ),
        ],
        status_by_switch={"on": "ACTIVE", "off": "PAUSED"},
    ),
    BulkExportLayout(
        platform="google",
        header_signatures=[("Campaign", "Budget"), ("Campaign", "Campaign Daily Budget")],
        budget_levels=[
            BudgetLevelColumns(
                "campaign",
                **_CAMPAIGN_IDENTITY_COLUMNS,
                budget_columns=("Budget", "Campaign Daily Budget"),
                status_columns=("Campaign Status",),
                budget_type_columns=("Budget type",),
                shared_budget_columns=("Budget name",),
            )
        ],
        status_by_switch={"on": "Enabled", "off": "Paused"},
    ),
)
STATUS_VALUES_BY_PLATFORM = {
    layout.platform: layout.status_by_switch for layout in BULK_EXPORT_LAYOUTS
}
_REPORT_DATE_COLUMNS = ("Day", "Date", "Reporting starts", "TimePeriod")


class BulkExportHeader:
    """A candidate header row, in which columns are looked up by normalized name."""

    def __init__(self, cells: Sequence[str]) -> None:
        self._normalized_names = list(map(to_lookup_key, cells))

    def find_column(self, column_names: ColumnNames) -> int | None:
        """Return the index of the first of `column_names` that the header has, or None."""
        keys = filter(self._normalized_names.__contains__, map(to_lookup_key, column_names))
        return next(map(self._normalized_names.index, keys), None)

    def detect_layout(self) -> BulkExportLayout | None:
        """Return the first layout that matches the header, or None.

        A header with a date column belongs to a report, so it never matches.
        """
        if self.find_column(_REPORT_DATE_COLUMNS) is not None:
            return None
        return next(
            (
                layout
                for layout in BULK_EXPORT_LAYOUTS
                if any(map(self._has_all_columns, layout.header_signatures))
            ),
            None,
        )

    def _has_all_columns(self, column_names: ColumnNames) -> bool:
        return all(to_lookup_key(name) in self._normalized_names for name in column_names)
