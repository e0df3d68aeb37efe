"""The baseline for request timings: a minimal async FastAPI route with one indexed SELECT."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from psycopg_pool import AsyncConnectionPool

pool = AsyncConnectionPool(os.environ["DATABASE_URL"], kwargs={"autocommit": True}, open=False)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    """Keep the connection pool open while the app runs."""
    async with pool:
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/{campaign_id}")
async def find_campaign(campaign_id: str) -> dict[str, bool]:
    """Return whether the campaign exists."""
    async with pool.connection() as connection:
        cursor = await connection.execute("SELECT key FROM campaigns WHERE id = %s", [campaign_id])
        return {"found": await cursor.fetchone() is not None}
