"""Parsing of ad platforms' reports, and matching of their rows to stored ad lines.

reader      `read_report`, the entry point, which runs the parsing stages in order
options     the user's options for parsing a report
report      the parsed report
vocabulary  each platform's column names and cell values
formats     file formats, dates, numbers and currencies
columns     header detection, and the role of each column
rows        the data rows as typed columns, without totals and footers
ad_lines    grouping of rows into ad lines, campaigns and observations
matching    matching of a parsed report to stored campaigns and ad lines
"""
