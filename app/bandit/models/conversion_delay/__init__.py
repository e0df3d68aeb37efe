"""The conversion delay model, which gives each observation's maturity ratio r.

The ratio is part of the observation's exposure: it scales the reward expected so far. A platform
dates a conversion either by its click, and then restates that day, or by the purchase, so that
spend carries over into later days. Each ad line has a posterior over a fixed list of candidate
delay distributions of both kinds.

    distributions   the candidates and their priors
    likelihood      their likelihood, from restatements and from the timing of results
    pooling         priors learned from ad lines that share an attribute value
    model           the posterior, maturity ratios and delay estimates

Shapes are those of `app.bandit.models`, and these named sizes:

    delays       candidate distributions: the click-dated ones, then the purchase-dated ones
    kernels      purchase-dated candidates: len(CARRY_OVER_KERNELS)
    ages         ages of an observation: 0 to MAX_AGE_DAYS
    categories   values of the categorical attributes, plus one that every ad line has
"""
