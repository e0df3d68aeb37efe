"""Environments that return each day's budgets, spend and rewards to the policy as arrays.

market     `MarketEnvironment`, which adds noise, drift and spend caps to true response curves
synthetic  markets with randomly generated curves
fitted     markets with curves sampled from a model of the user's report
paper      the three environments of the paper's simulations
"""
