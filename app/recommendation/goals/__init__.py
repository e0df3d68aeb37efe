"""Daily budgets under period budgets and targets, and reporting on progress toward those goals.

decisions   each campaign's daily budget and allocation, with or without a goal
pacing      the spend of a period so far, and the `DailyBudgetProblem` for its remaining days
progress    alerts and notes on period budgets, targets and groups
"""
