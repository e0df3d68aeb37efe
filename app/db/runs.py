"""Queries for background runs and their parts. Jobs are queued in the caller's transaction."""

import datetime as dt
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import (
    Boolean,
    Connection,
    bindparam,
    delete,
    exists,
    func,
    literal_column,
    select,
    text,
    update,
)
from sqlalchemy.dialects.postgresql import JSONB, insert

from app.db.expressions import get_dataclass_columns
from app.db.tables import RUN_IS_QUEUED, run_parts, runs
from app.domain.run import ACTIVE_RUN_STATES, TERMINAL_RUN_STATES, Run, RunKind, RunState

TASK_NAME = "work"  # stored with every job
RETENTION_PERIOD = dt.timedelta(days=7)
# In an upsert's RETURNING clause, true if the row was inserted rather than updated.
WAS_INSERTED = literal_column("xmax = 0", Boolean)

_SELECT_RUNS = select(*get_dataclass_columns(Run, runs))
# Calls Procrastinate's SQL function directly, so that jobs commit together with their run.
_ENQUEUE_JOBS = text(
    """SELECT procrastinate_defer_jobs_v2(array_agg(
           ROW('default', :task, 0, NULL, NULL, args, NULL, 'ordered')
           ::procrastinate_job_to_defer_v2
       )) FROM jsonb_array_elements(:jobs) AS args"""
).bindparams(bindparam("jobs", type_=JSONB), task=TASK_NAME)


class RunPart(NamedTuple):
    """The input of one part (shard) of a run."""

    campaign_ids: list[str]
    pilot: bytes | None  # the serialized pilot fit, shared by all parts of the run


def enqueue_run(connection: Connection, kind: RunKind, subject: str) -> int:
    """Queue a run and return its key, reusing a queued run of the same `kind` and `subject`."""
    upsert = (
        insert(runs)
        .values(kind=kind, subject=subject, state="queued")
        .on_conflict_do_update(
            index_elements=["kind", "subject"], index_where=RUN_IS_QUEUED, set_={"state": "queued"}
        )
    )
    run_key, is_new = connection.execute(upsert.returning(runs.c.key, WAS_INSERTED)).one()
    if is_new:
        _enqueue_jobs(connection, run_key, [None])
    return run_key


def load_runs(connection: Connection, run_keys: Sequence[int]) -> list[Run]:
    """Return the runs with `run_keys`, ordered by key."""
    query = _SELECT_RUNS.where(runs.c.key.in_(run_keys)).order_by(runs.c.key)
    return [Run(*row) for row in connection.execute(query)]


def lock_active_run(connection: Connection, run_key: int) -> Run | None:
    """Lock and return the run, or return None if it has finished."""
    query = _SELECT_RUNS.where(
        runs.c.key == run_key, runs.c.state.in_(ACTIVE_RUN_STATES)
    ).with_for_update()
    row = connection.execute(query).first()
    return Run(*row) if row else None


def find_latest_refit(
    connection: Connection, objective: str, states: Sequence[RunState]
) -> Run | None:
    """Return the latest refit of `objective` that is in one of `states`, or None."""
    query = _SELECT_RUNS.filter_by(kind="refit", subject=objective).where(runs.c.state.in_(states))
    row = connection.execute(query.order_by(runs.c.key.desc()).limit(1)).first()
    return Run(*row) if row else None


def count_failed_refits(connection: Connection, objective: str) -> int:
    """Return the number of failed refits of `objective` that have not been pruned."""
    query = select(func.count()).select_from(runs)
    failed_query = query.filter_by(kind="refit", subject=objective, state="failed")
    return connection.execute(failed_query).scalar_one()


def mark_running(connection: Connection, run_key: int) -> None:
    """Set the run's state to "running" if it is queued."""
    connection.execute(update(runs).filter_by(key=run_key, state="queued").values(state="running"))


def set_fingerprint(connection: Connection, run_key: int, fingerprint: str) -> None:
    """Store `fingerprint`, unless the run has a pilot fit, whose fingerprint must be kept."""
    statement = update(runs).filter_by(key=run_key, pilot=None)
    connection.execute(statement.values(fingerprint=fingerprint))


def has_parts(connection: Connection, run_key: int) -> bool:
    """Return whether the run's parts have been queued."""
    return bool(connection.scalar(select(exists().where(run_parts.c.run_key == run_key))))


def enqueue_parts(
    connection: Connection,
    run_key: int,
    campaign_ids_by_part: Sequence[Sequence[str]],
    pilot: bytes | None = None,
) -> None:
    """Store `pilot` and queue a job for each part. Requires `lock_active_run`.

    Do nothing if an earlier attempt already queued the parts.
    """
    if has_parts(connection, run_key):
        return
    connection.execute(update(runs).filter_by(key=run_key).values(pilot=pilot))
    rows = [
        {"run_key": run_key, "part": part_index, "campaign_ids": campaign_ids}
        for part_index, campaign_ids in enumerate(campaign_ids_by_part)
    ]
    connection.execute(insert(run_parts), rows)
    _enqueue_jobs(connection, run_key, range(len(campaign_ids_by_part)))


def load_part(connection: Connection, run_key: int, part_index: int) -> RunPart:
    """Return the input of the part at `part_index`."""
    query = select(run_parts.c.campaign_ids, runs.c.pilot).join_from(run_parts, runs)
    return RunPart(
        *connection.execute(
            query.where(runs.c.key == run_key, run_parts.c.part == part_index)
        ).one()
    )


def finish_part(
    connection: Connection, run_key: int, part_index: int, output: bytes
) -> list[bytes] | None:
    """Store a part's `output`, and return all outputs in order if every part is now finished.

    Return None if a part is still pending, or if the run has already finished.
    """
    if lock_active_run(connection, run_key) is None:
        return None
    matches_run = run_parts.c.run_key == run_key
    connection.execute(
        update(run_parts).where(matches_run).filter_by(part=part_index).values(result=output)
    )
    if connection.scalar(select(exists().where(matches_run, run_parts.c.result.is_(None)))):
        return None
    outputs_query = select(run_parts.c.result).where(matches_run).order_by(run_parts.c.part)
    return list(connection.scalars(outputs_query))


def finish_run(connection: Connection, run_key: int, error: str | None = None) -> None:
    """Mark the run as done, or as failed with `error`, and delete its parts and pilot fit."""
    state: RunState = "failed" if error else "done"
    connection.execute(
        update(runs).filter_by(key=run_key).values(state=state, error=error, pilot=None)
    )
    connection.execute(delete(run_parts).filter_by(run_key=run_key))


def prune_finished_runs(connection: Connection) -> None:
    """Delete finished runs older than RETENTION_PERIOD.

    Each objective's latest refit is kept, so that a failure stays visible.
    """
    latest_refits = select(func.max(runs.c.key)).filter_by(kind="refit").group_by(runs.c.subject)
    delete_expired = delete(runs).where(
        runs.c.state.in_(TERMINAL_RUN_STATES), runs.c.created_at < func.now() - RETENTION_PERIOD
    )
    connection.execute(delete_expired.where(runs.c.key.not_in(latest_refits.correlate(None))))


def has_active_runs(connection: Connection) -> bool:
    """Return whether any run is queued or running."""
    return bool(connection.scalar(select(exists().where(runs.c.state.in_(ACTIVE_RUN_STATES)))))


def _enqueue_jobs(connection: Connection, run_key: int, part_indices: Sequence[int | None]) -> None:
    """Queue one job per part index. None stands for the job that starts the run."""
    connection.execute(
        _ENQUEUE_JOBS,
        {"jobs": [{"run_key": run_key, "part": part_index} for part_index in part_indices]},
    )
