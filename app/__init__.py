"""budget-bandit: a Bayesian bandit that allocates daily ad budgets among ad lines."""
