"""Matching of a report to the stored campaigns and ad lines, without database access.

The entry point is `planner.plan_import`. The rules are described in docs/imports.md.

    candidates              the stored snapshot, account comparison and candidate pairs of ad lines
    similarity              comparison of the report's observations with the stored ones
    ad_line_matcher         matching of ad lines within one campaign
    campaign_matcher        matching of campaigns
    cross_campaign_matcher  matching of ad lines that are stored in another campaign
    plan                    the types of an import plan, and the observation diff
    double_count_checks     rejection of a report that would store the same spend twice
    data_loss_checks        rejection of a report that would erase stored spend or reward
    ad_line_updates         ids, names and platform statuses of ad lines after an import
    budget_estimation       a campaign's daily budget, estimated from recent spend
    planner                 runs the steps above and builds the plan
    summary                 the API response and notes that describe a plan
    in_memory_import        applies plans in memory, to combine several reports

A `*_day` is a date ordinal, and 0 means that there is no such day. An overlapping day is a day of
the report on which the stored ad line has spend that is not provisional. Report ad lines and
stored ad lines have separate keys: a report's keys are indices into `Report.ad_lines`.

Array shapes:
    K: number of ad lines, or of pairs of ad lines
    D: number of distinct days in the report
"""
