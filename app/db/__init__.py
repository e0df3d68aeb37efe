"""All of the application's SQL, written in SQLAlchemy Core.

Functions take a connection and leave its transaction to the caller. Statements that every
allocation needs are built once, at import. `bulk_observations` and `async_reads` use psycopg
directly, where `python -m benchmarks db_queries` shows a gain. So do `poolers` and `server`, which
manage connections.

An "id" is a public identifier, and a "key" is a row's internal integer primary key. A query that
takes `advertiser` is restricted to that advertiser's campaigns unless it is None.

- `tables`, `expressions`: the schema, and shared SQL fragments.
- `database`, `poolers`: connections, transactions, and support for connection poolers.
- `campaigns`, `observations`, `allocations`, `experiments`, `audit_log`: read queries.
- `bulk_observations`: binary transfer of many observations.
- `async_reads`: stored allocations and API keys, read on the event loop.
- `campaign_overview`, `status_summaries`: data for the campaign list and monitoring.
- `match_candidates`: stored campaigns that a report may match.
- `models`, `runs`, `api_keys`: model versions, background runs and API keys.
- `writes`: writes that go through the unit of work.
- `server`: embedded Postgres, migrations and backups.
"""
