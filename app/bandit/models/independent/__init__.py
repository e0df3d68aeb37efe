"""The paper's model, `line_effects=independent`, in which each arm has an independent effect.

An arm is one ad line at one number of shares. With x the ad line's attributes:

    theta = g(x, budget) + delta        delta ~ Normal(0, sigma^2)

A response is a reward on the scale of the link function, and theta is its mean. The posterior of
an arm needs only the count and the mean of its responses.

    arm_statistics   the link function, and each arm's sufficient statistics
    variances        the Gaussian algebra, and the estimation of variances
    model            the fitted model, its samples and its forecasts
    fit              fits the model

Shapes are those of `app.bandit.models`, and:

    A   arms
    G   distinct observation counts among the arms
"""
