"""The bandit's mathematics: pure functions on arrays, given the data, the date and the seeds.

Packages, in the order in which data flows through them:

    preprocessing  dense history arrays, data corrections, scales and ad line states
    models         posteriors over the ad lines' response curves
    optimization   from response curves and constraints to budgets
    diagnostics    forecast accuracy, attribute effects, anomaly signals and experiment lift

Array shapes use these symbols:

    C  campaigns in a batch              W  days (columns) in the history window
    L  ad lines in a batch               P  weights of the shared regression g
    K  ad lines in one campaign          J  budgets evaluated for each ad line

docs/method.md defines the model and the optimization.
"""
