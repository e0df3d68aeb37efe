"""Parsing of the rows below a report's header into typed columns that are safe to sum.

cells        collects the raw cells by column, skipping empty rows, footers and undated totals
amounts      parses spend, reward, clicks and budgets
table        parses dates, and assembles the `ReportTable`
total_rows   detects dated rows that total other rows
categorical  integer-coded text columns, and group-by helpers
"""
