"""Optimization of one campaign's budgets, given its response curves and constraints.

Modules, from the entry points down:

    daily_budget      chooses the day's total under a period budget or a target
    frontier          total budget, spend and reward by shadow price
    planner           allocates a given total, using the modules below
    hard_constraints  the user's limits on ad lines and groups
    soft_constraints  frozen budgets, exploration floors and the limit on daily change
    solver            the objective function, its maximization, and the binding constraints
    deadband          reverts the changes that are too small to make (`min_change`)
    bounds            per-ad-line and per-group bounds, and the totals that they allow
    knapsack          the multiple-choice knapsack, by dynamic programming
    milp              integer programs for overlapping groups

Units:

    budget  an amount in the campaign's currency
    steps   an amount in multiples of the campaign's budget step
    level   an amount in multiples of `HardConstraints.grid_spacing`, as used by the knapsack

An *even share* is the total divided by the number of ad lines. Shape symbols, in addition to K (ad
lines) and J (budgets or levels per ad line) from `app.bandit`:

    G  groups
    M  cells: sets of ad lines that belong to exactly the same groups
    D  day types: sets of remaining days that are planned identically
    Q  points on the efficient frontier
"""
