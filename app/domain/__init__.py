"""Immutable value types, their validation, and the error classes that all layers share.

Campaign settings:
    campaign             `Campaign` and `AdLine`
    campaign_validation  checks that involve several settings
    goals, events        period budgets, targets and groups; promotions and exclusions
    objective, choices   objectives, and other enumerated options
    origin, platforms    an ad line's identity on its platform; platforms' minimum budgets

Observations (an observation is one ad line's reward, spend and budget for one day):
    observations         `ObservationBatch`, and aggregates of observations
    observation_merge    merging incoming observations with stored ones
    restatements         observations that are sent again, which reveal conversion delays
    partial_days         detection of an incomplete last day
    campaign_records     all stored data that an allocation is computed from

Output (subclasses of `schema.ResponseSchema` are API schemas):
    allocation, alerts, forecast, performance, experiment, model, bulk_file, audit_log
    status_summary, views  data for the dashboard

Shared:
    access, errors, ids, input_limits, money, run, schema, search, time_zones
"""
