"""Allocations, forecasts and explanations computed from campaigns and their records.

This package reads no database and no clock. Every allocation comes from
`allocations.compute_allocations`, and every fitted model from `model_fitter.ModelFitter`. The
service loads their inputs from Postgres; `recommend`, `backtest` and the simulator use a `Dataset`.

Inputs:
    allocation_request   a campaign and date to allocate, and its hard constraints
    dataset              campaigns and records held in memory
    batches              partitioning and sampling of campaigns
    history_window       which dates a campaign's history covers
    history_builder      records as dense `History` arrays
    event_calendar       promotions, exclusions and schedules as arrays
    group_validation     feasibility of group shares

Computation:
    model_fitter         fitting the shared model
    inference            the state and posterior of a batch
    goals/               daily budgets under period budgets and targets
    allocations          the allocations of a batch
    numerics             rounding, number formatting and numerical errors

Outputs:
    explanations         reasons and notes
    alerts               problems that need the user's attention
    forecasts            forecasts and response curves
    budget_scenarios     outcomes at multiples of the daily budget
    comparison           recommended versus current budgets
    performance_report   past performance and estimated gain
    status_summaries     a campaign's status in the campaign list
    views                data for the dashboard pages
    experiments/         A/B test design and evaluation

Array shapes follow `app.bandit`: C campaigns and L ad lines in a batch, K ad lines in one
campaign, and W days in the history window. Ad lines are ordered by campaign, then by id. A `day`
is a date ordinal, as returned by `datetime.date.toordinal`.
"""
