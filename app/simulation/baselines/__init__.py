"""The baseline policies that the service's policy is compared with.

grid_policy      the base class of the published bandit algorithms
hierarchical     the paper's algorithm and its special cases
per_ad_line      published algorithms with a separate model for each ad line
hyperparameters  the settings of the published algorithms
heuristics       rules that an analyst could apply in a spreadsheet
"""
