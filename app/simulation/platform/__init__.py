"""A simulated ad platform, which receives budgets and returns export files.

scenarios      the optional real-world effects, and the named environments that combine them
auction        the ad lines, and the clicks and conversions that their spend buys
timeline       demand and other exogenous events, sampled in advance
environment    the daily simulation and its optimum, with and without campaign goals
metrics_store  the recorded metrics, and the rows that an export contains on each day
exports        CSV reports in the formats of Google Ads, Microsoft Advertising and Meta
policies       policies that observe the platform only by importing those reports
demo_account   the demo's account with data anomalies
"""
