"""Stored keys, the record of changes, each campaign's standing, and what a verdict needs."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0008"
down_revision = "0007"

Id = sa.Text(collation="C")
Time = sa.DateTime(timezone=True)
# Whether an earlier experiment was stopped is not on record.
DESCRIBE_EXPERIMENTS = """
    UPDATE experiments SET planned_end_date = end_date, (size, verdict_date) = (
        SELECT coalesce(max(pair), 0),
               experiments.end_date + CASE WHEN bool_or(objective <> 'clicks') THEN 15 ELSE 1 END
        FROM assignments JOIN campaigns ON key = campaign_key WHERE experiment_id = experiments.id
    )
"""


def upgrade() -> None:
    _add_keys()
    _add_changes()
    _add_standings()
    _extend_experiments()


def _add_keys() -> None:
    op.create_table(
        "api_keys",
        sa.Column("id", Id, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("advertiser", sa.Text),
        sa.Column("digest", sa.LargeBinary, nullable=False, unique=True),
        sa.Column("created_at", Time, nullable=False, server_default=sa.func.now()),
    )


def _add_changes() -> None:
    new_uuid = sa.func.gen_random_uuid()
    op.create_table(
        "changes",
        sa.Column("key", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("id", sa.Uuid, nullable=False, unique=True, server_default=new_uuid),
        sa.Column("at", Time, nullable=False),
        sa.Column("key_name", sa.Text),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("campaign_id", Id),
        sa.Column("campaign_key", sa.BigInteger),
        sa.Column("advertiser", sa.Text),
        sa.Column("summary", sa.Text),
        sa.Column("settings", JSONB, nullable=False),
    )
    op.create_index("changes_of_a_campaign", "changes", ["campaign_id", "key"])


def _add_standings() -> None:
    op.drop_column("allocations", "alert")  # a copy of what each document holds
    op.create_table(
        "standings",
        sa.Column("campaign_key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("date", sa.Date, nullable=False),
        sa.Column("changes", sa.BigInteger, nullable=False),
        sa.Column("settings_revision", sa.Integer, nullable=False),
        sa.Column("model_version", sa.Integer, nullable=False),
        sa.Column("standing", JSONB, nullable=False),
    )


def _extend_experiments() -> None:
    for column in (
        sa.Column("design", sa.Text, nullable=False, server_default="pairs"),
        sa.Column("size", sa.Integer),
        sa.Column("planned_end_date", sa.Date),
        sa.Column("verdict_date", sa.Date),
        sa.Column("detectable_lift", sa.Double),
        sa.Column("advertiser", sa.Text),
        sa.Column("final_report", JSONB),
    ):
        op.add_column("experiments", column)
    op.execute(DESCRIBE_EXPERIMENTS)
    for name in ("size", "planned_end_date", "verdict_date"):
        op.alter_column("experiments", name, nullable=False)
    weeks = sa.Column("control_weeks", ARRAY(sa.Integer), nullable=False, server_default="{}")
    op.add_column("assignments", weeks)
