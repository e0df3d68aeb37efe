"""Who each line is on its platform, whether it runs there, and who set a campaign's budget."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("ad_lines", sa.Column("platform_status", sa.Text))
    op.add_column("ad_lines", sa.Column("status_date", sa.Date))
    op.add_column("ad_lines", sa.Column("origin", JSONB))
    # Who set a stored budget is unknown, so no import may change it.
    op.add_column(
        "campaigns",
        sa.Column("budget_from_import", sa.Boolean, nullable=False, server_default=sa.false()),
    )
