"""Rename the campaign status table, its JSON keys, and columns with unclear names."""

from alembic import op

revision = "0009"
down_revision = "0008"

COLUMN_RENAMES = (
    ("observations", "line_key", "ad_line_key"),
    ("restatements", "line_key", "ad_line_key"),
    ("allocations", "in_time", "served_before_day_end"),
    ("allocations", "rests_on_day_before", "depends_on_previous_day"),
    ("campaigns", "changes", "change_count"),
    ("campaign_status_summaries", "changes", "change_count"),
    ("campaign_status_summaries", "standing", "status_summary"),
)
RENAME_SUMMARY_KEYS = """
    UPDATE campaign_status_summaries SET status_summary = jsonb_build_object(
        'issue_type', status_summary -> 'concern',
        'affected_budget_usd', status_summary -> 'stake',
        'issue_text', status_summary -> 'text',
        'alert_count', status_summary -> 'alerts',
        'reallocated_budget', status_summary -> 'moved'
    )
"""


def upgrade() -> None:
    op.rename_table("standings", "campaign_status_summaries")
    op.execute("ALTER INDEX standings_pkey RENAME TO campaign_status_summaries_pkey")
    for table, old_name, new_name in COLUMN_RENAMES:
        op.alter_column(table, old_name, new_column_name=new_name)
    op.execute(RENAME_SUMMARY_KEYS)
