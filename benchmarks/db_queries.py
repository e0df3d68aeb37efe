"""Timings of the three queries that use the driver directly, against SQLAlchemy Core."""

import asyncio
import datetime as dt
import time
from collections.abc import Awaitable, Callable

import numpy as np
from sqlalchemy import insert, select

from app.db import bulk_observations, campaigns
from app.db.allocations import ALLOCATION_IS_VALID
from app.db.expressions import matches_any
from app.db.tables import allocations, observations
from app.db.tables import campaigns as campaigns_table
from app.domain.goals import DateRange
from app.domain.observations import ObservationBatch
from app.services.allocations.serving import Allocator
from app.services.context import ServiceContext, open_service_context
from benchmarks import synthetic_data
from benchmarks.harness import measure_seconds, open_temporary_database, print_timing

CAMPAIGN_COUNT, AD_LINES_PER_CAMPAIGN, DAY_COUNT = 100, 10, 100
READ_COUNT = 2000


def measure_observation_staging(context: ServiceContext, batch: ObservationBatch) -> None:
    """Print the time to write `batch` to the staging table with binary COPY and with Core."""

    def stage_with_copy() -> None:
        with context.database.begin_transaction() as connection:
            connection.execute(bulk_observations.CREATE_STAGING_TABLE)
            bulk_observations.copy_observations(
                connection,
                bulk_observations.STAGING_TABLE,
                batch.ad_line_key // AD_LINES_PER_CAMPAIGN,
                batch,
            )

    def stage_with_core() -> None:
        columns = {
            "campaign_key": (batch.ad_line_key // AD_LINES_PER_CAMPAIGN).tolist(),
            "date": map(dt.date.fromordinal, batch.date_ordinal.tolist()),
            "ad_line_key": batch.ad_line_key.tolist(),
            "reward": batch.reward.tolist(),
            "spend": batch.spend.tolist(),
            "budget": batch.budget.tolist(),
            "provisional": batch.is_provisional.tolist(),
            "clicks": batch.clicks.tolist(),
            "first_age": batch.first_age.tolist(),
            "age": batch.age.tolist(),
        }
        rows = [dict(zip(columns, row)) for row in zip(*columns.values())]
        with context.database.begin_transaction() as connection:
            connection.execute(bulk_observations.CREATE_STAGING_TABLE)
            connection.execute(insert(bulk_observations.STAGING_TABLE), rows)

    print_timing(
        "write 100,000 observations, binary COPY vs Core",
        measure_seconds(stage_with_copy, 3),
        measure_seconds(stage_with_core, 3),
    )


def measure_window_reads(context: ServiceContext) -> None:
    """Print the time to load all observations into arrays as binary columns and with Core."""
    with context.database.begin_transaction() as connection:
        ids = campaigns.list_campaign_ids(connection, campaigns.CampaignFilter(advertiser=None))
        keys = [
            campaign.key for campaign in campaigns.load_campaigns(connection, ids, advertiser=None)
        ]

        def load_binary_columns() -> None:
            bulk_observations.load_windows(connection, dict.fromkeys(keys, dt.date.max), DAY_COUNT)

        def load_with_core() -> None:
            query = select(observations).where(matches_any(observations.c.campaign_key, keys))
            _, dates, *other_columns = zip(*connection.execute(query).all(), strict=True)
            for column in ([date.toordinal() for date in dates], *other_columns):
                np.array(column)

        print_timing(
            "read 100,000 observations, binary columns vs Core",
            measure_seconds(load_binary_columns, 5),
            measure_seconds(load_with_core, 5),
        )


async def measure_stored_allocation_reads(context: ServiceContext) -> None:
    """Print the time to read a stored allocation on the event loop and with Core in a thread."""
    date = synthetic_data.YESTERDAY + dt.timedelta(2)
    Allocator(context, date).serve_campaign("c0")
    query = (
        select(allocations.c.document)
        .join_from(allocations, campaigns_table)
        .where(campaigns_table.c.id == "c0", allocations.c.date == date, ALLOCATION_IS_VALID)
    )

    def read_with_core() -> None:
        with context.database.begin_transaction() as connection:
            connection.scalar(query)

    async def measure_mean_seconds(read: Callable[[], Awaitable[object]]) -> float:
        start_time = time.perf_counter()
        for _ in range(READ_COUNT):
            await read()
        return (time.perf_counter() - start_time) / READ_COUNT

    async with context.async_reader.open_pool():
        async_seconds = await measure_mean_seconds(
            lambda: context.async_reader.fetch_allocations("c0", None, DateRange(date, date), None)
        )
    thread_seconds = await measure_mean_seconds(lambda: asyncio.to_thread(read_with_core))
    print_timing("read a stored allocation, async driver vs Core", async_seconds, thread_seconds)


def main() -> None:
    report = synthetic_data.generate_report("c", CAMPAIGN_COUNT, AD_LINES_PER_CAMPAIGN, DAY_COUNT)
    with open_temporary_database() as database_url, open_service_context(database_url) as context:
        synthetic_data.load_into_database(database_url, report)
        measure_observation_staging(context, report.observations)
        measure_window_reads(context)
        asyncio.run(measure_stored_allocation_reads(context))
