"""Period budgets, targets, groups, events, `min_change`, and the dates of a line."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.alter_column("campaigns", "daily_budget", nullable=True)
    for name in ("period_budget", "target"):
        op.add_column("campaigns", sa.Column(name, JSONB))
    for name in ("groups", "events"):
        op.add_column("campaigns", sa.Column(name, JSONB, nullable=False, server_default="[]"))
    op.add_column("campaigns", sa.Column("min_change", sa.Double, server_default="0.05"))
    for name in ("start_date", "end_date"):
        op.add_column("ad_lines", sa.Column(name, sa.Date))
