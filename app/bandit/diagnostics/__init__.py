"""Statistics that evaluate and explain models and allocations.

Modules:

    accuracy           backtests of next-day forecasts
    attribute_effects  the effect of each attribute on reward
    lift               randomization and analysis of A/B tests
    signals            anomaly flags and marginal returns, for alerts and reasons

`app.bandit` defines the shape symbols.
"""
