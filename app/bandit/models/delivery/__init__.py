"""The delivery model, which predicts an ad line's spend s from its budget b.

    log s = min(log b, log spend cap) + D
    D = the source's log utilization + the campaign's weekday effect + drift + daily noise

D is log demand. The budget is the only input that is varied deliberately. Spend that does not
follow the budget is evidence of a cap, while a single day of low spend is treated as noise.

    spend_caps   the grid posterior of each ad line's cap
    model        noise and weekday effects, spend forecasts and hyperparameters

Shapes are those of `app.bandit.models`, and:

    G   points of the cap grid: CAP_GRID_SIZE, and one more for "no cap"
    Q   quantiles that represent a cap in a forecast: len(CAP_Z_SCORES)
"""
