"""Grouping of a report's rows into ad lines, campaigns and observations.

budgets      each row's budget level and daily budget
identities   each row's ad line and campaign
aggregation  one observation per ad line and day, with checks against double counting
metadata     each ad line's attributes and status
campaigns    the campaigns and their currencies
"""
