"""Bulk transfer of observations in Postgres's binary format, with no Python object per row."""

import datetime as dt
from collections.abc import Mapping, Sequence
from itertools import compress, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from psycopg.rows import DictRow, dict_row
from sqlalchemy import (
    BigInteger,
    ClauseElement,
    ColumnElement,
    Connection,
    Double,
    FromClause,
    Function,
    Integer,
    Label,
    Select,
    TableClause,
    any_,
    bindparam,
    column,
    func,
    insert,
    literal_column,
    select,
    table,
    text,
    true,
)
from sqlalchemy.dialects.postgresql.psycopg import dialect

from app.db.expressions import (
    CAMPAIGN_DATES,
    LATEST_PRIOR_OBSERVATION,
    bind_lookup_array,
    build_campaign_date_parameters,
    select_latest_observation_date,
)
from app.db.tables import observations
from app.domain.observations import DAYS_PER_WEEK, ObservationBatch

POSTGRES_EPOCH_ORDINAL = dt.date(2000, 1, 1).toordinal()
SQL_NAN = literal_column("'NaN'", Double)  # replaces NULL, so that values have a fixed size

# Rename this table whenever the columns of `observations` change (see `poolers`).
STAGING_TABLE = table(
    "staged_observations", *(column(source.name) for source in observations.columns)
)
CREATE_STAGING_TABLE = text(
    "CREATE TEMPORARY TABLE IF NOT EXISTS staged_observations (LIKE observations) "
    "ON COMMIT DELETE ROWS"
)


class _BinaryFormat(NamedTuple):
    """The binary representation of a Postgres type."""

    dtype: str
    send_function: str  # the Postgres function that encodes a value in this format


_INT8_FORMAT, _FLOAT8_FORMAT, _INT2_FORMAT = (
    _BinaryFormat(">i8", "int8send"),
    _BinaryFormat(">f8", "float8send"),
    _BinaryFormat(">i2", "int2send"),
)
_BINARY_FORMAT_BY_COLUMN = {
    "campaign_key": _INT8_FORMAT,
    "date": _BinaryFormat(">i4", "date_send"),
    "ad_line_key": _INT8_FORMAT,
    "reward": _FLOAT8_FORMAT,
    "spend": _FLOAT8_FORMAT,
    "budget": _FLOAT8_FORMAT,
    "provisional": _BinaryFormat("?", "boolsend"),
    "clicks": _FLOAT8_FORMAT,
    "first_age": _INT2_FORMAT,
    "age": _INT2_FORMAT,
}
NULLABLE_COLUMNS = ("budget", "clicks")
_COPY_BLOCK_ROWS = 4000
_COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_COPY_TRAILER = b"\xff\xff"


def compile_driver_sql(statement: ClauseElement) -> str:
    """Return `statement` as SQL text that psycopg can execute directly."""
    return str(statement.compile(dialect=dialect()))  # type: ignore[no-untyped-call]


def copy_observations(
    connection: Connection,
    target_table: TableClause,
    campaign_keys: NDArray[np.int64],
    batch: ObservationBatch,
) -> None:
    """Copy `batch` into `target_table`. `campaign_keys` has the campaign key of each row.

    Rows are encoded with a fixed size, so each combination of null columns needs its own COPY.
    """
    columns = {
        "campaign_key": campaign_keys,
        "date": batch.date_ordinal - POSTGRES_EPOCH_ORDINAL,
        "ad_line_key": batch.ad_line_key,
        "reward": batch.reward,
        "spend": batch.spend,
        "budget": batch.budget,
        "provisional": batch.is_provisional,
        "clicks": batch.clicks,
        "first_age": batch.first_age,
        "age": batch.age,
    }
    sort_order = np.lexsort((batch.ad_line_key, batch.date_ordinal, campaign_keys))
    is_null = np.column_stack([np.isnan(columns[name][sort_order]) for name in NULLABLE_COLUMNS])
    for null_pattern in product((False, True), repeat=len(NULLABLE_COLUMNS)):
        row_indices = sort_order[(is_null == null_pattern).all(axis=1)]
        null_names = set(compress(NULLABLE_COLUMNS, null_pattern))
        if len(row_indices):
            non_null_columns = {name: columns[name] for name in columns if name not in null_names}
            _copy_columns(connection, target_table, non_null_columns, row_indices)


def _copy_columns(
    connection: Connection,
    target_table: TableClause,
    columns: Mapping[str, NDArray[Any]],
    row_indices: NDArray[np.intp],
) -> None:
    """Copy the rows at `row_indices` in blocks, so encoding overlaps with Postgres's writing."""
    command = f"COPY {target_table.name} ({', '.join(columns)}) FROM STDIN (FORMAT binary)"
    with _get_driver_connection(connection).cursor().copy(command) as copy:
        copy.write(_COPY_HEADER)
        for start in range(0, len(row_indices), _COPY_BLOCK_ROWS):
            block_indices = row_indices[start : start + _COPY_BLOCK_ROWS]
            copy.write(
                _encode_copy_rows({name: values[block_indices] for name, values in columns.items()})
            )
        copy.write(_COPY_TRAILER)


def _encode_copy_rows(columns: Mapping[str, NDArray[Any]]) -> bytes:
    """Encode each row for binary COPY: the field count, then each field's size and value."""
    layout = [("field_count", ">i2")]
    for name in columns:
        layout += [(f"{name} size", ">i4"), (name, _BINARY_FORMAT_BY_COLUMN[name].dtype)]
    rows = np.empty(len(columns["date"]), layout)
    rows["field_count"] = len(columns)
    for name, values in columns.items():
        rows[f"{name} size"] = rows.dtype[name].itemsize
        rows[name] = values
    return rows.tobytes()


def check_writable(connection: Connection) -> None:
    """Write a temporary row. This needs a new disk block each time, so a full disk raises."""
    connection.execute(CREATE_STAGING_TABLE)
    row = {"date": dt.date.min, "provisional": False}
    connection.execute(
        insert(STAGING_TABLE).values(dict.fromkeys(_BINARY_FORMAT_BY_COLUMN, 0) | row)
    )


def _select_campaign_observations(*conditions: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    query = select(observations).where(
        observations.c.campaign_key == CAMPAIGN_DATES.c.key, *conditions
    )
    return query.correlate_except(observations)


def _compile_packed_query(
    row_query: Select[*tuple[Any, ...]], from_clause: FromClause, *extra_columns: Label[Any]
) -> str:
    """Return SQL that yields one row per campaign in CAMPAIGN_DATES.

    Each column of the campaign's `row_query` is concatenated into a single binary value.
    """
    campaign_rows = row_query.lateral()
    value_by_name: dict[str, Any] = {
        name: campaign_rows.c[name] for name in _BINARY_FORMAT_BY_COLUMN if name != "campaign_key"
    }
    value_by_name |= {
        name: func.coalesce(campaign_rows.c[name], SQL_NAN) for name in NULLABLE_COLUMNS
    }
    packed_columns = [
        func.string_agg(
            Function(_BINARY_FORMAT_BY_COLUMN[name].send_function, value), literal_column("''")
        ).label(name)
        for name, value in value_by_name.items()
    ]
    packed_row = select(*packed_columns).correlate_except(campaign_rows).lateral()
    return compile_driver_sql(
        select(packed_row, *extra_columns).select_from(from_clause.join(packed_row, true()))
    )


_DAY_COUNT_PARAMETER = bindparam("day_count", 0, Integer)
_WINDOW_START = LATEST_PRIOR_OBSERVATION.c.date - _DAY_COUNT_PARAMETER + literal_column("1")


def _select_pre_window_spend_rows() -> Select[*tuple[Any, ...]]:
    rank = func.row_number().over(
        partition_by=observations.c.ad_line_key, order_by=observations.c.date.desc()
    )
    pre_window_rows = _select_campaign_observations(
        observations.c.date < _WINDOW_START,
        observations.c.ad_line_key == any_(bind_lookup_array("ad_line_keys", BigInteger)),
        observations.c.spend > literal_column("0"),
    )
    ranked_rows = pre_window_rows.add_columns(rank.label("rank")).lateral()
    return (
        select(ranked_rows)
        .where(ranked_rows.c.rank <= _DAY_COUNT_PARAMETER)
        .correlate_except(ranked_rows)
    )


_LATEST_OBSERVATION = select(
    select_latest_observation_date(CAMPAIGN_DATES.c.key).label("date")
).lateral()
_WINDOWS_SQL = _compile_packed_query(
    _select_campaign_observations(
        observations.c.date >= _WINDOW_START,
        observations.c.date <= LATEST_PRIOR_OBSERVATION.c.date,
    ),
    CAMPAIGN_DATES.join(LATEST_PRIOR_OBSERVATION, true()),
    CAMPAIGN_DATES.c.key.label("key"),
    select_latest_observation_date(CAMPAIGN_DATES.c.key, before=_WINDOW_START).label(
        "pre_window_date"
    ),
)
_PRE_WINDOW_SQL = _compile_packed_query(
    _select_pre_window_spend_rows(),
    from_clause=CAMPAIGN_DATES.join(LATEST_PRIOR_OBSERVATION, true()),
)
_LAST_WEEK_START = _LATEST_OBSERVATION.c.date - literal_column(f"{DAYS_PER_WEEK - 1}")
_DATE_RANGE_AND_RECENT_SQL = _compile_packed_query(
    _select_campaign_observations(
        observations.c.date >= func.least(CAMPAIGN_DATES.c.date, _LAST_WEEK_START),
        (observations.c.date <= bindparam("last_date", dt.date.min))
        | (observations.c.date > _LATEST_OBSERVATION.c.date - bindparam("day_count", 0)),
    ),
    from_clause=CAMPAIGN_DATES.join(_LATEST_OBSERVATION, true()),
)
_FROM_DATES_SQL = _compile_packed_query(
    _select_campaign_observations(
        observations.c.date >= CAMPAIGN_DATES.c.date,
        observations.c.date < CAMPAIGN_DATES.c.date + bindparam("day_count", 0, Integer),
    ),
    from_clause=CAMPAIGN_DATES,
)


class ObservationWindows(NamedTuple):
    """The observations in several campaigns' history windows."""

    observations: ObservationBatch
    keys_with_earlier_observations: set[int]  # campaigns with rows before their windows


def load_from_dates(
    connection: Connection, first_date_by_key: Mapping[int, dt.date], day_count: int
) -> ObservationBatch:
    """Return each campaign's observations for `day_count` days from its first date."""
    return _decode_observations(
        _fetch_packed_rows(
            connection,
            _FROM_DATES_SQL,
            build_campaign_date_parameters(first_date_by_key.items()) | {"day_count": day_count},
        )
    )


def load_windows(
    connection: Connection, date_by_key: Mapping[int, dt.date], day_count: int
) -> ObservationWindows:
    """Return a window of `day_count` days of observations for each campaign key.

    A window ends at the campaign's latest observation before its date in `date_by_key`.
    """
    packed_rows = _fetch_packed_rows(
        connection,
        _WINDOWS_SQL,
        build_campaign_date_parameters(date_by_key.items()) | {"day_count": day_count},
    )
    return ObservationWindows(
        _decode_observations(packed_rows),
        {row["key"] for row in packed_rows if row["pre_window_date"]},
    )


def load_pre_window_observations(
    connection: Connection,
    date_by_key: Mapping[int, dt.date],
    ad_line_keys: Sequence[int],
    day_count: int,
) -> ObservationBatch:
    """Return each ad line's last `day_count` observations with spend before its window.

    The windows are those that `load_windows` uses for the same `date_by_key` and `day_count`.
    """
    parameters = build_campaign_date_parameters(date_by_key.items()) | {
        "ad_line_keys": list(ad_line_keys),
        "day_count": day_count,
    }
    return _decode_observations(_fetch_packed_rows(connection, _PRE_WINDOW_SQL, parameters))


def load_date_range_and_recent(
    connection: Connection,
    campaign_keys: Sequence[int],
    first_date: dt.date,
    last_date: dt.date,
    day_count: int,
) -> ObservationBatch:
    """Return the observations from `first_date` to `last_date`, plus recent ones.

    The recent ones are each campaign's last observed week, and any after `last_date` that are
    within its last `day_count` days.
    """
    parameters = build_campaign_date_parameters([(key, first_date) for key in campaign_keys]) | {
        "last_date": last_date,
        "day_count": day_count,
    }
    return _decode_observations(
        _fetch_packed_rows(connection, _DATE_RANGE_AND_RECENT_SQL, parameters)
    )


def _fetch_packed_rows(
    connection: Connection, query: str, parameters: Mapping[str, Any]
) -> list[DictRow]:
    cursor = _get_driver_connection(connection).cursor(binary=True, row_factory=dict_row)
    return list(cursor.execute(query, parameters).fetchall())


def _decode_observations(packed_rows: Sequence[DictRow]) -> ObservationBatch:
    def decode_column(name: str, native_dtype: type[Any]) -> NDArray[Any]:
        buffer = b"".join(row[name] or b"" for row in packed_rows)
        return np.frombuffer(buffer, _BINARY_FORMAT_BY_COLUMN[name].dtype).astype(native_dtype)

    return ObservationBatch(
        ad_line_key=decode_column("ad_line_key", np.int64),
        date_ordinal=decode_column("date", np.int64) + POSTGRES_EPOCH_ORDINAL,
        reward=decode_column("reward", np.float64),
        spend=decode_column("spend", np.float64),
        budget=decode_column("budget", np.float64),
        clicks=decode_column("clicks", np.float64),
        is_provisional=decode_column("provisional", np.bool_),
        first_age=decode_column("first_age", np.int16),
        age=decode_column("age", np.int16),
    )


def _get_driver_connection(connection: Connection) -> Any:
    return connection.connection.driver_connection
