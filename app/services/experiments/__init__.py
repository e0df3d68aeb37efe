"""A/B tests of the bandit against a control: their lifecycle and their evaluation."""
