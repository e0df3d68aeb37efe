"""Postgres administration: the embedded server, schema migrations and backups."""
