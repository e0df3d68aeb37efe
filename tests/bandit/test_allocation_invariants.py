"""Property-based tests that the allocation of any valid campaign satisfies its constraints."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal
from itertools import product

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from app.bandit.models.model import build_prior_model
from app.domain.campaign import AdLine, Campaign
from app.domain.campaign_records import CampaignRecords
from app.domain.campaign_validation import validate_campaign
from app.domain.errors import InvalidInputError
from app.domain.events import Event
from app.domain.goals import Group, PeriodBudget, Target
from app.domain.model import ModelSettings
from app.domain.objective import OBJECTIVES
from app.domain.observations import ObservationBatch
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.allocations import compute_allocations
from app.recommendation.group_validation import validate_groups
from app.recommendation.inference import ActiveModel

ALLOCATION_DATE = dt.date(2025, 6, 5)
ATTRIBUTE_NAMES = ("platform", "funnel", "country")
MEAN_DAILY_REWARD = 9  # per ad line

HISTORY_DAY_COUNTS = st.sampled_from([0, 3, 10])
LINE_EFFECTS = st.sampled_from(["smooth", "independent"])
SEEDS = st.integers(0, 99)


def make_optional_strategy(strategy):
    """Return a strategy that draws from `strategy` in 1 of 4 cases, and otherwise gives None."""
    return st.integers(0, 3).flatmap(lambda case: strategy if case == 3 else st.none())


def make_date_strategy(min_offset_days, max_offset_days):
    offsets = st.integers(min_offset_days, max_offset_days)
    return offsets.map(lambda offset_days: ALLOCATION_DATE + dt.timedelta(offset_days))


def make_event_strategy(daily_budget):
    dates_and_ad_lines = (
        make_date_strategy(-8, 1),
        make_date_strategy(-2, 5),
        st.sampled_from([None, ("line0",)]),
    )
    multipliers = st.sampled_from([None, 0.5, 3.0])
    budgets = make_optional_strategy(st.just(2 * daily_budget))
    exclusions = st.builds(Event, st.just("e"), st.just("exclusion"), *dates_and_ad_lines)
    promotions = st.builds(
        Event, st.just("p"), st.just("promotion"), *dates_and_ad_lines, multipliers, budgets
    )
    return exclusions | promotions


@st.composite
def ad_lines(draw, key, total_steps, budget_step):
    low, middle, high = sorted(draw(st.lists(st.integers(0, total_steps), min_size=3, max_size=3)))

    def draw_optional_budget(*step_counts):
        return draw(st.none() | st.sampled_from([steps * budget_step for steps in step_counts]))

    return AdLine(
        id=f"line{key}",
        min_budget=draw_optional_budget(low // 3),
        max_budget=draw_optional_budget(high),
        min_if_funded=draw_optional_budget(middle, high),
        paused=draw(st.integers(0, 5)) == 0,
        attributes={name: draw(st.sampled_from("xy")) for name in ATTRIBUTE_NAMES},
        start_date=draw(make_optional_strategy(make_date_strategy(-3, 1))),
        end_date=draw(make_optional_strategy(make_date_strategy(-1, 3))),
        key=key,
    )


@st.composite
def campaigns_without_goals(draw):
    budget_step = Decimal(draw(st.sampled_from(["0.01", "1", "0.25", "50"])))
    total_steps = draw(st.integers(1, 40) | st.integers(1, 10**11))
    keys = range(draw(st.integers(1, 6)))
    campaign = Campaign(
        id="c",
        daily_budget=total_steps * budget_step,
        ad_lines=tuple(draw(ad_lines(key, total_steps, budget_step)) for key in keys),
        objective=draw(st.sampled_from(list(OBJECTIVES))),
        budget_step=budget_step,
        max_daily_change=draw(st.sampled_from([None, 0.0, 0.1, 0.5])),
        min_change=draw(st.sampled_from([None, 0.05, 0.3])),
        shares=draw(st.sampled_from([None, 1, 7, 50])),
        spend_all=draw(st.integers(0, 3)) > 0,
    )
    assume(is_valid_campaign(campaign))
    return campaign


@st.composite
def campaigns_with_goals(draw):
    """Draw goals, groups and events in turn, and keep each one that leaves the campaign valid."""
    campaign = draw(campaigns_without_goals())
    daily_budget = campaign.daily_budget
    daily_reward = MEAN_DAILY_REWARD * len(campaign.ad_lines)
    period, period_days = draw(st.sampled_from([("week", 7), ("month", 31), ("flight", 9)]))
    funded_days = draw(st.sampled_from([1, period_days, 3 * period_days]))
    pacing_goal = {
        "period_budget": PeriodBudget(funded_days * daily_budget, period),
        "start_date": draw(make_date_strategy(-5, 0)),
        "end_date": draw(make_date_strategy(0, 40)),
    }
    cost = draw(st.sampled_from([0.01, 0.9, 100])) * float(daily_budget) / daily_reward
    target = Target(None, 1 / cost) if campaign.objective == "revenue" else Target(cost)
    target_goal = {"target": target}
    shares = st.sampled_from([None, 0.0, 0.2, 1 / 3, 0.5, 0.85, 1.0])
    groups = st.builds(
        Group, st.sampled_from(ATTRIBUTE_NAMES), st.sampled_from("xy"), shares, shares
    )
    goal_combinations = [[], [pacing_goal], [target_goal], [pacing_goal, target_goal]]
    for goal in draw(st.sampled_from(goal_combinations)):
        campaign = select_if_valid(campaign.with_settings(goal), campaign)
    for group in draw(st.lists(groups, min_size=1, max_size=5)):
        campaign = select_if_valid(replace(campaign, groups=(*campaign.groups, group)), campaign)
    for event in draw(st.lists(make_event_strategy(daily_budget), max_size=3)):
        campaign = select_if_valid(campaign.with_events([*campaign.events, event]), campaign)
    return campaign


def select_if_valid(candidate, fallback):
    return candidate if is_valid_campaign(candidate) else fallback


def is_valid_campaign(campaign):
    try:
        validate_campaign(campaign)
        validate_groups(campaign)
    except InvalidInputError:
        return False
    return True


def is_active(ad_line):
    return not ad_line.paused and ad_line.is_scheduled_on(ALLOCATION_DATE)


def compute_max_feasible_total(campaign):
    """Return the highest total that can be allocated, by trying every set of funded ad lines."""
    ranges_by_ad_line = []
    for ad_line in filter(is_active, campaign.ad_lines):
        funded_range = (
            max(ad_line.min_budget or 0, ad_line.min_if_funded or 0),
            campaign.daily_budget if ad_line.max_budget is None else ad_line.max_budget,
        )
        ranges_by_ad_line.append([funded_range] if ad_line.min_budget else [funded_range, (0, 0)])
    return max(
        min(sum(high for _, high in ranges), campaign.daily_budget)
        for ranges in product(*ranges_by_ad_line)
        if sum(low for low, _ in ranges) <= campaign.daily_budget
    )


def simulate_observations(budgets, day_count, rng):
    """Return `day_count` days on which each ad line spends exactly its constant budget."""
    ad_line_keys = np.tile(np.arange(len(budgets)), day_count)
    age_days = np.arange(day_count).repeat(len(budgets))
    return ObservationBatch.from_columns(
        ad_line_key=ad_line_keys,
        date_ordinal=ALLOCATION_DATE.toordinal() - 1 - age_days,
        reward=rng.poisson(MEAN_DAILY_REWARD, len(ad_line_keys)).astype(float),
        spend=budgets[ad_line_keys],
        budget=budgets[ad_line_keys],
    )


def allocate_with_history(campaign, day_count, line_effects, seed):
    """Return the allocation after `day_count` days at fixed random shares, and those shares."""
    rng = np.random.default_rng(seed)
    previous_shares = rng.dirichlet(np.full(len(campaign.ad_lines), 0.7))
    budgets = float(campaign.baseline_daily_budget) * previous_shares
    records = CampaignRecords(simulate_observations(budgets, day_count, rng))
    model = build_prior_model(OBJECTIVES[campaign.objective], line_effects)
    active_model = ActiveModel(model, ModelSettings(line_effects=line_effects))
    request = AllocationRequest(campaign, ALLOCATION_DATE)
    [allocation] = compute_allocations([request], records, active_model).allocations
    return allocation, previous_shares


def sum_budgets(allocation):
    return sum(ad_line.budget for ad_line in allocation.ad_lines)


def assert_ad_line_bounds(ad_line, budget, budget_step, *, is_min_budget_feasible=True):
    assert budget % budget_step == 0
    if is_active(ad_line):
        assert budget >= ((ad_line.min_budget or 0) if is_min_budget_feasible else 0)
    else:
        assert budget == 0
    assert ad_line.max_budget is None or budget <= ad_line.max_budget
    assert budget == 0 or budget >= (ad_line.min_if_funded or 0)


def assert_max_daily_change(campaign, allocation, previous_shares):
    daily_budget = float(campaign.daily_budget)
    tolerance = 1.001 * float(campaign.effective_budget_step) / daily_budget  # one budget step
    for ad_line, previous_share in zip(allocation.ad_lines, previous_shares, strict=True):
        if ad_line.limited_by in (None, "max_daily_change"):
            even_share = 1 / sum(map(is_active, campaign.ad_lines))
            change = abs(float(ad_line.budget) / daily_budget - previous_share)
            assert change <= campaign.max_daily_change * max(previous_share, even_share) + tolerance


def assert_group_shares(campaign, allocation):
    """Assert that each scheduled group is within its shares, unless an alert names it.

    Shares are fractions of the day's total. With a target or without `spend_all`, that total lies
    between the allocated amount and the daily budget.
    """
    allocated_total, budget_step = sum_budgets(allocation), campaign.effective_budget_step
    has_fixed_total = campaign.spend_all and campaign.target is None
    min_total = allocation.daily_budget if has_fixed_total else allocated_total
    max_total = allocation.daily_budget
    alert_text = " ".join(alert.text for alert in allocation.alerts if alert.kind == "group_missed")
    for group in campaign.groups:
        members = [
            (ad_line, ad_line_allocation.budget)
            for ad_line, ad_line_allocation in zip(
                campaign.ad_lines, allocation.ad_lines, strict=True
            )
            if group.matches_attributes(ad_line.attributes)
        ]
        is_scheduled = any(ad_line.is_scheduled_on(ALLOCATION_DATE) for ad_line, _ in members)
        if allocated_total and is_scheduled and group.label not in alert_text:
            min_share, max_share = (Decimal(str(share)) for share in group.share_bounds)
            group_total = sum(budget for _, budget in members)
            assert group_total > min_share * min_total - budget_step
            assert group_total < max_share * max_total + budget_step


@settings(max_examples=300)
@given(campaigns_with_goals(), HISTORY_DAY_COUNTS, LINE_EFFECTS, SEEDS)
def test_allocation_with_goals_satisfies_all_constraints(campaign, day_count, line_effects, seed):
    allocation, _ = allocate_with_history(campaign, day_count, line_effects, seed)

    assert sum_budgets(allocation) + allocation.unallocated == allocation.daily_budget
    assert allocation.unallocated >= 0
    is_min_budget_feasible = True
    if campaign.period_budget:
        assert allocation.daily_budget <= allocation.pacing.remaining
        is_min_budget_feasible = allocation.pacing.remaining > campaign.required_budget
    else:
        assert allocation.daily_budget == campaign.get_daily_budget(ALLOCATION_DATE)
    for ad_line, ad_line_allocation in zip(campaign.ad_lines, allocation.ad_lines, strict=True):
        assert_ad_line_bounds(
            ad_line,
            ad_line_allocation.budget,
            campaign.effective_budget_step,
            is_min_budget_feasible=is_min_budget_feasible,
        )
        is_outside_dates = not ad_line.is_scheduled_on(ALLOCATION_DATE)
        assert (ad_line_allocation.limited_by == "dates") == is_outside_dates
    assert_group_shares(campaign, allocation)
    # `validate_groups` accepted the groups at this total and with these ad lines.
    if (
        all(map(is_active, campaign.ad_lines))
        and allocation.daily_budget == campaign.daily_budget
        and campaign.spend_all
        and campaign.target is None
    ):
        assert not any(alert.kind == "group_missed" for alert in allocation.alerts)


@settings(max_examples=600)
@given(campaigns_without_goals(), HISTORY_DAY_COUNTS, LINE_EFFECTS, SEEDS)
def test_allocation_without_goals_satisfies_all_constraints(
    campaign, day_count, line_effects, seed
):
    allocation, previous_shares = allocate_with_history(campaign, day_count, line_effects, seed)

    allocated_total = sum_budgets(allocation)
    assert allocated_total + allocation.unallocated == campaign.daily_budget
    assert allocation.unallocated >= 0
    if campaign.spend_all:
        assert allocated_total == compute_max_feasible_total(campaign)
    for ad_line, ad_line_allocation in zip(campaign.ad_lines, allocation.ad_lines, strict=True):
        assert_ad_line_bounds(ad_line, ad_line_allocation.budget, campaign.effective_budget_step)
    # The change limit applies after 7 days of observations, and a note reports if it was relaxed.
    is_relaxed = any("move by more than max_daily_change" in note for note in allocation.notes)
    if day_count >= 7 and campaign.max_daily_change is not None and not is_relaxed:
        assert_max_daily_change(campaign, allocation, previous_shares)
