"""Which recommendation counts as applied, and the spend imputed to observations that lack it."""

import pytest

from tests.support import (
    assert_problem,
    assert_success,
    format_day,
    get_budgets,
    get_previous_budgets,
)


@pytest.fixture
def api(api, set_clock):
    """A client on day 10, whose campaign "c" has observations for days 0 to 9."""
    set_clock(10)
    assert_success(api.create_campaign())
    api.simulate_days(10, {"a": 3, "b": 1, "c": 1})
    return api


def make_reward_only_rows(day):
    return [
        {"ad_line_id": ad_line_id, "date": format_day(day), "reward": 90} for ad_line_id in "abc"
    ]


def make_rows_with_spend(budgets, day, spend_fraction=0.95):
    return [
        {
            "ad_line_id": ad_line_id,
            "date": format_day(day),
            "reward": 90,
            "spend": spend_fraction * budget,
        }
        for ad_line_id, budget in budgets.items()
    ]


def fetch_spend_by_ad_line(api, day):
    rows = api.list_observations(start_date=format_day(day), end_date=format_day(day))
    return {row["ad_line_id"]: row["spend"] for row in rows}


def set_daily_budget(api, daily_budget):
    assert_success(api.patch("/v1/campaigns/c", json={"daily_budget": daily_budget}))


def apply_day_10_recommendation(api, set_clock):
    """Advance to day 11, report spend that matches day 10's budgets, and return those budgets."""
    recommended_budgets = get_budgets(api.get_allocation(10))
    set_clock(11)
    assert_success(api.post_observations(*make_rows_with_spend(recommended_budgets, 10)))
    return recommended_budgets


def test_missing_spend_is_imputed_from_budget_or_latest_recommendation(api, set_clock):
    api.get_allocation(10)
    set_daily_budget(api, 600)
    recommended_budgets = get_budgets(api.get_allocation(10))
    set_clock(11)
    first_row, *other_rows = make_reward_only_rows(10)
    assert_success(api.post_observations(first_row | {"budget": 7}, *other_rows))
    assert fetch_spend_by_ad_line(api, 10) == recommended_budgets | {"a": 7}


@pytest.mark.parametrize("today", [10, 11], ids=["same_day", "next_day"])
def test_resubmitted_batch_is_idempotent_across_revisions(api, set_clock, today):
    recommended_budgets = get_budgets(api.get_allocation(10))
    set_clock(today)
    assert_success(api.post_observations(*make_reward_only_rows(10)))
    set_daily_budget(api, 900)
    assert sum(get_budgets(api.get_allocation(10)).values()) == 900
    assert assert_success(api.post_observations(*make_reward_only_rows(10)))["unchanged"] == 3
    assert fetch_spend_by_ad_line(api, 10) == recommended_budgets


def test_imputation_ignores_revision_served_after_day_end(api, set_clock):
    recommended_budgets = get_budgets(api.get_allocation(10))
    set_clock(11)
    set_daily_budget(api, 900)
    assert api.get_allocation(10)["revision"] == 2
    assert_success(api.post_observations(*make_reward_only_rows(10)))
    assert fetch_spend_by_ad_line(api, 10) == recommended_budgets


@pytest.mark.parametrize(
    ("time_zone", "last_minute", "day_end"),
    [
        ("UTC", (11, "23:59"), (12, "00:00")),
        ("Pacific/Kiritimati", (11, "09:59"), (11, "10:00")),
        ("Pacific/Pago_Pago", (12, "10:59"), (12, "11:00")),
    ],
)
def test_day_ends_in_campaign_time_zone(api, set_clock, time_zone, last_minute, day_end):
    for campaign_id, request_time in (("early", last_minute), ("late", day_end)):
        assert_success(api.create_campaign(id=campaign_id, timezone=time_zone))
        set_clock(*request_time)
        api.get_allocation(11, campaign_id)
    assert_success(api.post_observations(*make_reward_only_rows(11), campaign_id="early"))
    detail = assert_problem(api.post_observations(*make_reward_only_rows(11), campaign_id="late"))
    assert "before that day ended. Send its spend" in detail


def test_serving_past_dates_does_not_change_later_allocation(api, set_clock):
    set_clock(13)
    preview_budgets = get_budgets(api.get_allocation(10, preview=True))
    assert_success(api.post_observations(*make_rows_with_spend(preview_budgets, 10)))
    expected = api.get_allocation(13, preview=True)
    for day in (10, 11, 12):
        api.get_allocation(day)
    assert api.get_allocation(13, preview=True) == expected


def test_reward_only_restatement_preserves_spend_and_budget(api):
    api.get_allocation(10)
    original = {"ad_line_id": "a", "date": format_day(9), "reward": 5, "spend": 40, "budget": 100}
    assert_success(api.post_observations(original))
    restatement = {"ad_line_id": "a", "date": format_day(9), "reward": 8}
    counts = assert_success(api.post_observations(restatement))
    [row] = api.list_observations(start_date=format_day(9), ad_line_id="a")
    assert counts["updated"] == 1
    assert row == original | {"campaign_id": "c", "reward": 8, "clicks": None, "provisional": False}


def test_resubmitted_reward_finalizes_imputed_but_not_partial_spend(api, set_clock):
    api.get_allocation(10)
    row_a, row_b, row_c = make_reward_only_rows(10)
    same_day_rows = (
        row_a | {"spend": 3, "budget": 100},  # spend measured before the day ended
        row_b | {"budget": 100},  # spend imputed from the budget
        row_c,  # spend imputed from the recommendation
    )
    assert_success(api.post_observations(*same_day_rows))
    set_clock(11)
    assert_success(api.post_observations(*make_reward_only_rows(10)))
    rows = api.list_observations(start_date=format_day(10))
    assert [row["provisional"] for row in rows] == [True, False, False]


def test_spend_imputed_from_superseded_revision_stays_provisional(api, set_clock):
    recommended_budgets = get_budgets(api.get_allocation(10))
    assert_success(api.post_observations(*make_reward_only_rows(10)))
    set_daily_budget(api, 900)
    api.get_allocation(10)
    set_clock(11)
    assert assert_success(api.post_observations(*make_reward_only_rows(10)))["unchanged"] == 3
    assert fetch_spend_by_ad_line(api, 10) == recommended_budgets


def test_partial_zero_spend_stays_provisional_despite_zero_recommendation(api, set_clock):
    assert_success(api.patch("/v1/campaigns/c/ad-lines/a", json={"paused": True}))
    api.get_allocation(10)
    row, *_ = make_reward_only_rows(10)
    assert_success(api.post_observations(row | {"spend": 0, "budget": 100}))
    set_clock(11)
    assert_success(api.post_observations(row))
    assert api.list_observations(start_date=format_day(10))[0]["provisional"]


def test_applied_recommendations_chain_while_observations_are_pending(api, set_clock):
    recommended_budgets = apply_day_10_recommendation(api, set_clock)
    for day in (11, 12):
        allocation = api.get_allocation(day)
        assert get_previous_budgets(allocation) == recommended_budgets
        recommended_budgets = get_budgets(allocation)


def test_new_revision_invalidates_dependent_days(api, set_clock):
    apply_day_10_recommendation(api, set_clock)
    api.get_allocation(11)
    set_daily_budget(api, 600)
    # Request the days in reverse, so that each depends on a day that is about to change.
    assert [api.get_allocation(day)["revision"] for day in (13, 12)] == [1, 1]
    previous_allocation = api.get_allocation(11)
    for day in (12, 13):
        allocation = api.get_allocation(day)
        assert allocation["revision"] == 2
        assert get_previous_budgets(allocation) == get_budgets(previous_allocation)
        previous_allocation = allocation


def test_allocation_based_only_on_observations_keeps_revision(api):
    expected = api.get_allocation(11)
    api.get_allocation(10)
    assert api.get_allocation(11) == expected


def test_revision_served_after_day_end_does_not_invalidate_next_day(api, set_clock):
    apply_day_10_recommendation(api, set_clock)
    recommended_budgets = get_budgets(api.get_allocation(11))
    set_clock(12)
    set_daily_budget(api, 600)
    next_allocation = api.get_allocation(12)
    assert api.get_allocation(11)["revision"] == 2
    assert api.get_allocation(12) == next_allocation
    assert get_previous_budgets(next_allocation) == recommended_budgets
