"""Simulated environments, the policies that run in them, and studies that compare policies.

    episode        the Environment and Policy protocols, and the loop that runs one episode
    bandit_policy  the service's own recommendation code as a policy (`ours`)
    ablations      variants of that policy with one component disabled
    baselines      the policies that it is compared with
    environments   environments that return each day's metrics as arrays
    platform       an ad platform that returns each day's metrics as export files
    registry       environments and policies by name
    study          runs episodes in parallel and summarizes their regret

The command line and its JSON output call an environment a "world".

Shapes used throughout:

    M  campaigns in the account          D  simulated days
    m  campaigns in the running cohort   J  budgets or spends at which a curve is evaluated
    K  ad lines per campaign             N  grid size: a budget is 0 to N grid steps

`day` is a zero-based day index. An ad line's even budget is its campaign's daily budget divided
equally among the ad lines. g is the paper's shared response: the expected reward that attributes
and budget alone predict.
"""
