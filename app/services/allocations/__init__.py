"""Loading, serving and storing allocations, which `app.recommendation` computes.

Modules:
    exports: allocations as CSV or as platform bulk files
    forecasts: reward forecasts and response curves
    plan_runs: background runs that allocate every running campaign
    revisions: reading allocations that were already served
    serving: computing and storing allocations
    status_summaries: the cached status of each campaign in the campaign list
"""
