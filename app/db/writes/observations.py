"""Statements that write observations and restatements."""

import datetime as dt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, Connection, LargeBinary, delete, func, select
from sqlalchemy.dialects.postgresql import Insert, insert

from app.db import bulk_observations
from app.db.expressions import bind_array
from app.db.observations import ObservationSelection
from app.db.tables import observations, restatements
from app.domain.observations import ObservationBatch
from app.domain.restatements import RestatementArray


def _build_upsert_from_staging() -> Insert:
    """Use an upsert, which always finds rows by index, whatever the planner's estimates."""
    insert_statement = insert(observations).from_select(
        bulk_observations.STAGING_TABLE.c.keys(), select(bulk_observations.STAGING_TABLE)
    )
    values = {
        column.name: insert_statement.excluded[column.name]
        for column in observations.c
        if not column.primary_key
    }
    return insert_statement.on_conflict_do_update(
        index_elements=observations.primary_key, set_=values
    )


_UPSERT_FROM_STAGING = _build_upsert_from_staging()


class DeletedObservations(NamedTuple):
    """The earliest date and the number of observations deleted from one campaign."""

    first_date: dt.date
    row_count: int


def insert_observations(
    connection: Connection, campaign_keys: NDArray[np.int64], batch: ObservationBatch
) -> None:
    """Insert `batch`, none of whose rows may exist yet. `campaign_keys` has one key per row."""
    bulk_observations.copy_observations(connection, observations, campaign_keys, batch)


def upsert_observations(
    connection: Connection, campaign_keys: NDArray[np.int64], batch: ObservationBatch
) -> None:
    """Insert or replace the rows of `batch`. `campaign_keys` has one key per row.

    Call this at most once per transaction, because the staging table is emptied only on commit.
    """
    connection.execute(bulk_observations.CREATE_STAGING_TABLE)
    bulk_observations.copy_observations(
        connection, bulk_observations.STAGING_TABLE, campaign_keys, batch
    )
    connection.execute(_UPSERT_FROM_STAGING)


def upsert_restatements(connection: Connection, sums: RestatementArray) -> None:
    """Replace the stored sums of the ad lines in `sums`, which must be sorted by ad line key."""
    ad_line_keys, start_indices = np.unique(sums["ad_line"], return_index=True)
    packed_sums = [ad_line_sums.tobytes() for ad_line_sums in np.split(sums, start_indices[1:])]
    new_rows = select(
        func.unnest(bind_array("ad_line_keys", BigInteger)),
        func.unnest(bind_array("packed_sums", LargeBinary)),
    )
    insert_statement = insert(restatements).from_select(["ad_line_key", "sums"], new_rows)
    upsert = insert_statement.on_conflict_do_update(
        index_elements=["ad_line_key"], set_={"sums": insert_statement.excluded.sums}
    )
    connection.execute(upsert, {"ad_line_keys": ad_line_keys.tolist(), "packed_sums": packed_sums})


def delete_observations(
    connection: Connection, selection: ObservationSelection
) -> DeletedObservations | None:
    """Delete the observations in `selection`. Return what was deleted, or None if nothing was.

    The affected ad lines' restatements are deleted too, because the sums cannot be split by date.
    """
    deleted_rows = (
        delete(observations)
        .where(selection.where_clause)
        .returning(observations)
        .cte("deleted_observations")
    )
    delete_restatements = delete(restatements).where(
        restatements.c.ad_line_key.in_(select(deleted_rows.c.ad_line_key))
    )
    query = select(func.min(deleted_rows.c.date), func.count()).add_cte(
        delete_restatements.cte("deleted_restatements")
    )
    first_date, row_count = connection.execute(query).one()
    return DeletedObservations(first_date, row_count) if row_count else None
