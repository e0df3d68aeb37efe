"""Observations as dense arrays, and the quantities derived from them before modeling.

Modules:

    history             `History`: arrays of ad lines by days for a batch of campaigns
    corrections         observation ages, partial days and refunds
    budget_imputation   which recommendations were applied
    outages             runs of days with spend but almost no reward
    scales              each campaign's units, and each ad line's spend noise
    attribute_encoding  attributes as numeric features
    ad_line_states      whether each ad line is running, late, suspect or inactive
    allocation_state    previous budgets and flags that the optimizer starts from

`app.bandit` defines the shape symbols. A *column* is an index into the W days of the window, and
a *source* is a campaign's ad lines from one platform account, which are reported together. An
*even share* is the campaign's daily budget divided by its number of ad lines.
"""
