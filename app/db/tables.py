"""Table definitions. `alembic check` verifies that the migrations match them."""

from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Date,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Numeric,
    SmallInteger,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    Uuid,
    false,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from app.domain.events import Event
from app.domain.experiment import ExperimentReport
from app.domain.goals import Group, PeriodBudget, Target
from app.domain.origin import Origin
from app.domain.status_summary import CampaignStatusSummary

metadata = MetaData()
ID_TYPE = Text(collation="C")  # byte order, so pagination is the same in every locale
RANDOM_UUID = func.gen_random_uuid()


class _OriginJson(TypeDecorator[Origin]):
    """JSONB column type that loads an `Origin`. Writers store `Origin.nonempty_fields`."""

    impl = JSONB
    cache_ok = True

    def process_result_value(self, value: Any, dialect: Dialect) -> Origin | None:
        if value is None:
            return None
        value["names"] = tuple(value.get("names", ()))
        value["parent_names"] = tuple(value.get("parent_names", ()))
        return Origin(**value)


class _DomainJson(TypeDecorator[Any]):
    """JSONB column type that serializes and validates a domain value of `value_type`."""

    impl = JSONB
    cache_ok = True

    def __init__(self, value_type: Any) -> None:
        super().__init__(none_as_null=True)
        self.value_type = value_type
        self._adapter = TypeAdapter(value_type)

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.dump_python(value, mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_python(value)


def _build_key_column() -> Column[int]:
    return Column("key", BigInteger, Identity(), primary_key=True)


def _build_foreign_key_column(name: str, target: str, **options: Any) -> Column[Any]:
    return Column(name, ForeignKey(target, ondelete="CASCADE"), nullable=False, **options)


def _build_created_at_column() -> Column[Any]:
    return Column("created_at", DateTime(timezone=True), nullable=False, server_default=func.now())


campaigns = Table(
    "campaigns",
    metadata,
    _build_key_column(),
    Column("id", ID_TYPE, nullable=False, unique=True),
    Column("name", Text),
    Column("daily_budget", Numeric),
    Column("currency", Text, nullable=False),
    Column("objective", Text, nullable=False),
    Column("attributes", JSONB, nullable=False),
    Column("timezone", Text, nullable=False),
    Column("start_date", Date),
    Column("end_date", Date),
    Column("shares", Integer),
    Column("budget_step", Numeric),
    Column("max_daily_change", Double),
    Column("spend_all", Boolean, nullable=False),
    Column("budget_from_import", Boolean, nullable=False, server_default=false()),
    Column("change_count", BigInteger, nullable=False, server_default="0"),
    Column("period_budget", _DomainJson(PeriodBudget)),
    Column("target", _DomainJson(Target)),
    Column("groups", _DomainJson(tuple[Group, ...]), nullable=False, server_default="[]"),
    Column("events", _DomainJson(tuple[Event, ...]), nullable=False, server_default="[]"),
    Column("min_change", Double, server_default="0.05"),
)

ad_lines = Table(
    "ad_lines",
    metadata,
    _build_key_column(),
    _build_foreign_key_column("campaign_key", "campaigns.key"),
    Column("id", ID_TYPE, nullable=False),
    Column("name", Text),
    Column("attributes", JSONB, nullable=False),
    Column("min_budget", Numeric),
    Column("max_budget", Numeric),
    Column("min_if_funded", Numeric),
    Column("paused", Boolean, nullable=False),
    Column("platform_status", Text),
    Column("status_date", Date),
    Column("origin", _OriginJson),
    Column("conversion_delay_days", Double),
    Column("resumed_after", Date),
    Column("start_date", Date),
    Column("end_date", Date),
    UniqueConstraint("campaign_key", "id"),
)

# No foreign keys: checking them would triple the time of an import. Instead, every write holds
# the campaign's row lock, and deleting a campaign explicitly deletes its observations.
observations = Table(
    "observations",
    metadata,
    Column("campaign_key", BigInteger, primary_key=True),
    Column("date", Date, primary_key=True),
    Column("ad_line_key", BigInteger, primary_key=True),
    Column("reward", Double, nullable=False),
    Column("spend", Double, nullable=False),
    Column("budget", Double),
    Column("provisional", Boolean, nullable=False),
    Column("clicks", Double),
    Column("first_age", SmallInteger, nullable=False, server_default="-1"),
    Column("age", SmallInteger, nullable=False, server_default="-1"),
)

restatements = Table(
    "restatements",
    metadata,
    _build_foreign_key_column("ad_line_key", "ad_lines.key", primary_key=True),
    Column("sums", LargeBinary, nullable=False),  # an array of RESTATEMENT_DTYPE
)

models = Table(
    "models",
    metadata,
    Column("objective", Text, primary_key=True),
    Column("working_model", Text, nullable=False),
    Column("line_effects", Text, nullable=False),
    Column("exploration", Double, nullable=False),
    Column("in_effect", JSONB, nullable=False),  # effective values of the three settings above
    Column("revision", Integer, nullable=False),  # incremented when `in_effect` changes
)

model_versions = Table(
    "model_versions",
    metadata,
    _build_foreign_key_column("objective", "models.objective", primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("run_key", BigInteger, nullable=False),
    Column("working_model", Text, nullable=False),
    Column("line_effects", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("summary", JSONB, nullable=False),
    Column("arrays", LargeBinary, nullable=False),
    _build_created_at_column(),
)

allocations = Table(
    "allocations",
    metadata,
    _build_foreign_key_column("campaign_key", "campaigns.key", primary_key=True),
    Column("date", Date, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("current", Boolean, nullable=False),
    Column("settings_revision", Integer, nullable=False),
    Column("model_version", Integer, nullable=False),
    # Only a revision that was served before its day ended may have been applied.
    Column("served_before_day_end", Boolean, nullable=False),
    Column("depends_on_previous_day", Boolean, nullable=False),
    Column("amounts", LargeBinary, nullable=False),  # an array of AD_LINE_BUDGET_DTYPE
    Column("document", Text, nullable=False),
    _build_created_at_column(),
)

RUN_IS_QUEUED = text("state = 'queued'")

runs = Table(
    "runs",
    metadata,
    _build_key_column(),
    Column("kind", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("error", Text),
    Column("fingerprint", Text),
    Column("pilot", LargeBinary),
    _build_created_at_column(),
    Index("one_queued_run", "kind", "subject", unique=True, postgresql_where=RUN_IS_QUEUED),
)

run_parts = Table(
    "run_parts",
    metadata,
    _build_foreign_key_column("run_key", "runs.key", primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("campaign_ids", ARRAY(Text), nullable=False),
    Column("result", LargeBinary),
)

experiments = Table(
    "experiments",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    Column("name", Text),
    Column("control", Text, nullable=False),
    Column("start_date", Date, nullable=False),
    Column("end_date", Date, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("design", Text, nullable=False, server_default="pairs"),
    Column("size", Integer, nullable=False),
    Column("planned_end_date", Date, nullable=False),
    Column("verdict_date", Date, nullable=False),
    Column("detectable_lift", Double),
    Column("advertiser", Text),  # set if all its campaigns had the same advertiser at the start
    Column("final_report", _DomainJson(ExperimentReport)),
)

assignments = Table(
    "assignments",
    metadata,
    _build_foreign_key_column("experiment_id", "experiments.id", primary_key=True),
    _build_foreign_key_column("campaign_key", "campaigns.key", primary_key=True, index=True),
    Column("pair", Integer, nullable=False),
    Column("arm", Text, nullable=False),
    Column("shares", JSONB, nullable=False),
    Column("control_weeks", ARRAY(Integer), nullable=False, server_default="{}"),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("advertiser", Text),
    Column("digest", LargeBinary, nullable=False, unique=True),
    _build_created_at_column(),
)

# The audit log. No foreign keys, because entries outlive the campaigns that they refer to.
changes = Table(
    "changes",
    metadata,
    _build_key_column(),
    # Random, because a sequential id would reveal other advertisers' activity.
    Column("id", Uuid(as_uuid=False), nullable=False, unique=True, server_default=RANDOM_UUID),
    Column("at", DateTime(timezone=True), nullable=False),
    Column("key_name", Text),
    Column("action", Text, nullable=False),
    Column("campaign_id", ID_TYPE),
    Column("campaign_key", BigInteger),
    Column("advertiser", Text),  # the advertiser whose API keys may read the entry
    Column("summary", Text),
    Column("settings", JSONB, nullable=False),
    Index("changes_of_a_campaign", "campaign_id", "key"),
)

# Derived data, recomputed when outdated. No foreign key, because checking it would wait for each
# campaign's row lock.
campaign_status_summaries = Table(
    "campaign_status_summaries",
    metadata,
    Column("campaign_key", BigInteger, primary_key=True, autoincrement=False),
    Column("date", Date, nullable=False),
    Column("change_count", BigInteger, nullable=False),  # the campaign's value when summarized
    Column("settings_revision", Integer, nullable=False),
    Column("model_version", Integer, nullable=False),
    Column("status_summary", _DomainJson(CampaignStatusSummary), nullable=False),
)
