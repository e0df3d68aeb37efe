"""Background runs: executing their jobs and polling their status."""
