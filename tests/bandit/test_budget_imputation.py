"""Imputation of applied budgets from a day's spend and its served recommendations."""

from dataclasses import replace

import numpy as np
import pytest

from app.bandit.preprocessing.budget_imputation import ServedRecommendations, impute_applied_budgets
from tests.support import make_history

UNKNOWN_BUDGETS = [np.nan] * 3


def impute_budgets(
    day_spend, *revisions, previous_spend=(100, 100, 100), reported_budgets=UNKNOWN_BUDGETS
):
    """Return the imputed budgets of the second of two days, for which `revisions` were served."""
    spend = np.column_stack([previous_spend, day_spend]).astype(float)
    budget = np.column_stack([UNKNOWN_BUDGETS, reported_budgets])
    history = make_history(spend, spend, [3], budget=budget)
    recommendations = ServedRecommendations(
        history.last_day.repeat(len(revisions)), np.array(revisions, float)
    )
    history = replace(history, recommended_budget=np.column_stack([UNKNOWN_BUDGETS, revisions[-1]]))
    return impute_applied_budgets(history, [recommendations]).budget[:, -1]


@pytest.mark.parametrize(
    ("spend", "is_applied"),
    [
        pytest.param([145, 98, 50], True, id="all match"),
        pytest.param([40, 98, 50], True, id="one underspends"),
        pytest.param([40, 30, 50], False, id="most underspend"),
        pytest.param([150, 160, 50], False, id="one overspends"),
    ],
)
def test_recommendation_is_imputed_if_most_ad_lines_match_it(spend, is_applied):
    recommendation = [150, 100, 50]
    expected = recommendation if is_applied else UNKNOWN_BUDGETS
    np.testing.assert_equal(impute_budgets(spend, recommendation), expected)


def test_small_change_is_imputed_only_if_reduced_ad_line_spends_less():
    recommendation = [110, 100, 90]
    np.testing.assert_equal(impute_budgets([100, 100, 100], recommendation), UNKNOWN_BUDGETS)
    np.testing.assert_equal(impute_budgets([100, 100, 91], recommendation), recommendation)


def test_revision_nearest_to_spend_is_imputed():
    revisions = [160, 90, 50], [150, 100, 50], [140, 105, 55]
    np.testing.assert_equal(impute_budgets([149, 99, 50], *revisions), revisions[1])


def test_reported_budget_takes_precedence_over_recommendation():
    actual = impute_budgets([149, 99, 50], [150, 100, 50], reported_budgets=[155, np.nan, np.nan])
    np.testing.assert_equal(actual, [155, 100, 50])
