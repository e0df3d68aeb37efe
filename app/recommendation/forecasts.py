"""Predictions at budgets other than the recommended ones.

A forecast evaluates budgets that the user specifies. Response curves evaluate each ad line over a
range of budgets.
"""

from collections.abc import Mapping

import numpy as np

from app.bandit.arrays import FloatArray
from app.domain import input_limits
from app.domain.allocation import Allocation
from app.domain.campaign_records import CampaignRecords
from app.domain.errors import InvalidInputError
from app.domain.forecast import (
    Curve,
    CurvePoint,
    Forecast,
    ForecastLine,
    ResponseCurves,
)
from app.recommendation.allocation_request import AllocationRequest
from app.recommendation.budget_scenarios import FINITE_DIFFERENCE_FRACTION, compute_budget_scenarios
from app.recommendation.inference import ActiveModel, InferenceContext, build_inference_context
from app.recommendation.numerics import (
    compute_ratio,
    to_rounded_intervals,
    translate_numerical_errors,
)

CURVE_GRID_FRACTIONS = np.linspace(0, 1, 25) ** 1.5  # denser near zero, where curvature is highest
CURVE_RANGE_BUDGET_FACTOR = 2.0
CURVE_RANGE_SPEND_FACTOR = 1.1


@translate_numerical_errors()
def compute_forecast(
    request: AllocationRequest,
    records: CampaignRecords,
    active_model: ActiveModel,
    budget_by_id: Mapping[str, float],
) -> Forecast:
    """Return the expected reward at `budget_by_id`, where an omitted ad line has a budget of 0.

    Raise `InvalidInputError` if `budget_by_id` has an id that is not in the campaign.
    """
    campaign = request.campaign
    unknown_ids = [
        ad_line_id for ad_line_id in budget_by_id if ad_line_id not in campaign.ad_lines_by_id
    ]
    if unknown_ids:
        message = f"Campaign {campaign.id!r} has no ad line {unknown_ids[0]!r}. Remove it."
        raise InvalidInputError(message, f"budgets.{unknown_ids[0]}")
    budgets = np.array(
        [[budget_by_id.get(ad_line_id, 0.0)] for ad_line_id in campaign.ad_lines_by_id]
    )
    prediction = build_inference_context([request], records, active_model).posterior.predict(
        budgets
    )
    reward_by_id = dict(
        zip(campaign.ad_lines_by_id, to_rounded_intervals(prediction.ad_lines), strict=True)
    )
    return Forecast(
        campaign_id=campaign.id,
        date=request.date,
        model_version=active_model.version,
        expected_reward=to_rounded_intervals(prediction.campaigns)[0],
        ad_lines=tuple(
            ForecastLine(ad_line_id, budget, reward_by_id[ad_line_id])
            for ad_line_id, budget in budget_by_id.items()
        ),
    )


@translate_numerical_errors()
def compute_response_curves(context: InferenceContext, allocation: Allocation) -> ResponseCurves:
    """Return the ad line curves and budget scenarios of the only campaign in `context`."""
    [request] = context.requests
    campaign, curve_by_id = request.campaign, compute_ad_line_curves(context, allocation)
    return ResponseCurves.from_parts(
        *compute_budget_scenarios(context, [allocation]),
        campaign_id=campaign.id,
        date=request.date,
        model_version=context.active_model.version,
        currency=campaign.currency,
        ad_lines=tuple(curve_by_id[ad_line.id] for ad_line in campaign.ad_lines),
    )


def compute_ad_line_curves(context: InferenceContext, allocation: Allocation) -> dict[str, Curve]:
    """Return each ad line's response curve around its budget in `allocation`, by ad line id.

    `context` must hold only the campaign of `allocation`.
    """
    campaign = context.requests[0].campaign
    budget_by_id = {ad_line.id: ad_line.budget for ad_line in allocation.ad_lines}
    budgets = np.array([float(budget_by_id[ad_line_id]) for ad_line_id in campaign.ad_lines_by_id])
    grid_spacing = max(
        context.history.daily_budget[0] / context.history.grid_size[0],
        float(campaign.effective_budget_step),
    )
    grid = _build_budget_grid(context, budgets, grid_spacing)
    increments = np.maximum(FINITE_DIFFERENCE_FRACTION * budgets, grid_spacing)
    prediction = context.posterior.predict(
        np.column_stack([grid, budgets, budgets + increments])
    ).ad_lines
    intervals_by_point = [
        to_rounded_intervals(prediction, column) for column in range(len(CURVE_GRID_FRACTIONS))
    ]
    reward_gains = prediction.mean[:, -1] - prediction.mean[:, -2]
    spend_caps = context.posterior.spend_forecast.spend_cap.round(input_limits.MAX_MONEY_DECIMALS)

    curve_by_id = {}
    for index, ad_line in enumerate(campaign.ad_lines_by_id.values()):
        rewards = [intervals[index] for intervals in intervals_by_point]
        curve_by_id[ad_line.id] = Curve(
            id=ad_line.id,
            name=ad_line.name,
            budget=budget_by_id[ad_line.id],
            marginal_cost_per_result=compute_ratio(increments[index], reward_gains[index]),
            can_spend=spend_caps.item(index) if np.isfinite(spend_caps[index]) else None,
            points=tuple(map(CurvePoint, grid[index].tolist(), rewards)),
        )
    return curve_by_id


def _build_budget_grid(
    context: InferenceContext, budgets: FloatArray, grid_spacing: float
) -> FloatArray:
    """Return a row of curve points per ad line, from 0 to beyond its budget and peak spend."""
    peak_spend = np.fmax.reduce(context.history.spend, axis=1, initial=0.0)
    even_budget = context.history.daily_budget[0] / len(budgets)
    max_budgets = np.maximum(
        CURVE_RANGE_BUDGET_FACTOR * budgets, CURVE_RANGE_SPEND_FACTOR * peak_spend
    )
    max_budgets = np.maximum(max_budgets, np.where(peak_spend > 0, grid_spacing, even_budget))
    grid: FloatArray = (max_budgets[:, None] * CURVE_GRID_FRACTIONS).round(
        input_limits.MAX_MONEY_DECIMALS
    )
    return grid
