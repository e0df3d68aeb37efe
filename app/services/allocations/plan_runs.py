"""Plan runs: background work that allocates every running campaign, with one job per batch."""

import datetime as dt

from app.db import campaigns, runs
from app.domain.run import Run
from app.recommendation.batches import partition_campaign_ids
from app.services.allocations.serving import Allocator
from app.services.context import ServiceContext


def request_plan(context: ServiceContext, date: dt.date | None) -> int:
    """Enqueue a plan run for `date`, or for each campaign's tomorrow, and return the run's key."""
    with context.database.begin_transaction() as connection:
        return runs.enqueue_run(connection, "plan", date.isoformat() if date else "")


def start_run(context: ServiceContext, run: Run) -> None:
    """Enqueue one part per batch of running campaigns, or finish `run` if there are none."""
    with context.database.begin_transaction() as connection:
        campaign_filter = campaigns.CampaignFilter(advertiser=None)
        ad_line_counts = campaigns.count_ad_lines_by_running_campaign(
            connection, campaign_filter, _parse_run_date(run), context.now()
        )
        if runs.lock_active_run(connection, run.key) is None:
            return
        if ad_line_counts:
            runs.enqueue_parts(connection, run.key, partition_campaign_ids(ad_line_counts))
        else:
            runs.finish_run(connection, run.key)


def execute_part(context: ServiceContext, run: Run, part_index: int) -> None:
    """Serve one part's allocations, and store the errors of its failed campaigns as its output.

    The last part to complete finishes `run` with the errors of all parts.
    """
    with context.database.begin_transaction() as connection:
        part = runs.load_part(connection, run.key, part_index)
    failures = Allocator(context, _parse_run_date(run)).serve_batch(part.campaign_ids).failures
    error_text = " ".join(f"{campaign_id!r}: {error}" for campaign_id, error in failures.items())
    with context.database.begin_transaction() as connection:
        outputs = runs.finish_part(connection, run.key, part_index, error_text.encode())
        if outputs is not None:
            runs.finish_run(connection, run.key, b" ".join(filter(None, outputs)).decode() or None)


def _parse_run_date(run: Run) -> dt.date | None:
    return dt.date.fromisoformat(run.subject) if run.subject else None
