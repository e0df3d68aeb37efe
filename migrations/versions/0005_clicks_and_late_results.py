"""Clicks beside a reward, when each result was seen, and what restatements have shown."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("observations", sa.Column("clicks", sa.Double))
    # Nobody noted when the stored rows arrived. A constant default rewrites none of them.
    for name in ("first_age", "age"):
        op.add_column(
            "observations", sa.Column(name, sa.SmallInteger, nullable=False, server_default="-1")
        )
    op.add_column("ad_lines", sa.Column("conversion_delay_days", sa.Double))
    op.add_column("ad_lines", sa.Column("resumed_after", sa.Date))
    op.create_table(
        "restatements",
        sa.Column(
            "line_key",
            sa.BigInteger,
            sa.ForeignKey("ad_lines.key", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("sums", sa.LargeBinary, nullable=False),
    )
