"""Use cases for the commands that run without a database. This package never imports `app.db`.

Modules:
    backtest: forecast accuracy on the past days of a report
    datasets: reading reports into an in-memory dataset
    recommendation: next-day allocations computed directly from reports
    studies: comparing policies in simulated environments
"""
