"""The default model, `line_effects=smooth`: one response curve per ad line, with drift over time.

For ad line i of campaign c on day t, the expected reward mu, in the campaign's own units, is:

    log mu[i, t] = w[i] . (1, z, 1 - sqrt(1 + z^2)) + d[i, t] + h[c, t] + log e[i, t]
    w[i] = g(x[i]) + u[c] + v[i]

    z       log spend, relative to the campaign's typical spend and the day's market size m
    w       the curve's coefficients: intercept, slope and curvature
    g       the shared regression on the ad line's attributes x
    u, v    the campaign's and the ad line's random effects
    d       the ad line's drift: AR(1) with daily persistence phi, and rare jumps (level shifts)
    h       the campaign's day effect: weekday effect + campaign drift + daily shock
    e       exposure: m * maturity ratio r * click ratio q ^ rho

For scores, the right-hand side is not a log. It is the reward divided by a fixed power of spend,
so a score is zero at zero spend.

Shapes are those of `app.bandit.models`, and an axis of size 3 holds the coefficients of w. A row is
one ad line on one day. An ad line's center is g(x) + u, the prior mean of its curve. The modules,
from the lowest level up:

    dtypes              the structured arrays that the compiled functions share
    specification       variance components, covariates and the design matrix of g
    kalman              the filter and smoother of d
    day_effects         the filter and smoother of h
    working_responses   Gaussian approximations of rows, reduced to one likelihood of w per ad line
    random_effects      the posterior of u and v
    cold_start          the reward scale of a campaign without observations
    response_model      the model of one metric, and its forecast of w, d and h
    intervals           prediction intervals
    posterior           Thompson samples and reward forecasts
    model               the reward's model, combined with the clicks' model
    fit                 learns g and the variances
"""
