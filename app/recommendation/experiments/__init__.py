"""A/B tests of the bandit against a control, computed from each campaign's daily totals.

    designs      size validation, arm assignment and power analysis
    evaluation   matched pairs, effect estimates and the verdict

The `pairs` design matches similar campaigns and makes one of each pair the control. The
`alternating` design makes one week of every two the control, within each campaign. In array
shapes, C counts campaigns and P counts matched pairs.
"""
