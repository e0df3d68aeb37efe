"""What each allocation rests on, and the model settings that are in effect."""

import datetime as dt
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0003"
down_revision = "0002"

NEW_COLUMNS = (
    ("allocations", "model_version", sa.Integer),
    ("allocations", "in_time", sa.Boolean),
    ("allocations", "rests_on_day_before", sa.Boolean),
    ("models", "in_effect", JSONB),
)
SERVED_DAYS = """
    SELECT DISTINCT timezone, date FROM allocations JOIN campaigns ON key = campaign_key
"""
# Which ones rest on the day before is unknown. Assuming that all do costs a revision at worst.
FILL_ALLOCATIONS = """
    UPDATE allocations
    SET model_version = (document::json ->> 'model_version')::integer,
        in_time = created_at < days.ended,
        rests_on_day_before = true
    FROM campaigns, unnest(
        CAST(:zones AS text[]), CAST(:dates AS date[]), CAST(:ends AS timestamptz[])
    ) AS days (zone, date, ended)
    WHERE key = campaign_key AND days.zone = timezone AND days.date = allocations.date
"""
# Settings whose model is yet to be fitted wait for it.
FILL_MODELS = """
    UPDATE models
    SET in_effect = jsonb_build_object(
        'working_model', working_model, 'line_effects', line_effects, 'exploration', exploration
    ) || coalesce((
        SELECT jsonb_build_object('working_model', working_model, 'line_effects', line_effects)
        FROM model_versions WHERE objective = models.objective ORDER BY version DESC LIMIT 1
    ), '{}')
"""
RETIRE_WHAT_WAS_SERVED_MEANWHILE = """
    UPDATE models SET revision = revision + 1
    WHERE (in_effect ->> 'working_model', in_effect ->> 'line_effects')
          <> (working_model, line_effects)
"""


def upgrade() -> None:
    for table, name, kind in NEW_COLUMNS:
        op.add_column(table, sa.Column(name, kind))
    connection = op.get_bind()
    days = connection.execute(sa.text(SERVED_DAYS)).all()
    connection.execute(
        sa.text(FILL_ALLOCATIONS),
        {
            "zones": [zone for zone, _ in days],
            "dates": [date for _, date in days],
            "ends": [_end_of(date, zone) for zone, date in days],
        },
    )
    connection.execute(sa.text(FILL_MODELS))
    connection.execute(sa.text(RETIRE_WHAT_WAS_SERVED_MEANWHILE))
    for table, name, _ in NEW_COLUMNS:
        op.alter_column(table, name, nullable=False)


def _end_of(date: dt.date, zone: str) -> dt.datetime:
    """Worked out here, because Postgres may know other time zones than Python does."""
    return dt.datetime.combine(date + dt.timedelta(days=1), dt.time(), ZoneInfo(zone))
