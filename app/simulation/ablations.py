"""Ablations, which disable one component of the service to measure its contribution.

Each function returns its input unchanged if `ablation` does not apply to it. `InMemoryRecommender`
applies the "sharing" ablation itself, by fitting the shared model on no records.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from app.bandit.models.delivery.model import DeliveryHyperparameters
from app.bandit.models.model import BanditModel
from app.bandit.models.smooth.model import SmoothModel
from app.bandit.models.smooth.response_model import ResponseCurveModel
from app.domain.campaign import Campaign
from app.domain.campaign_records import CampaignRecords

Ablation = Literal[
    "sharing", "drift", "delivery", "demand", "lag", "clicks", "change-limit", "min-change"
]

NEGLIGIBLE_VARIANCE = 1e-9
NEGLIGIBLE_LOG_PROBABILITY = -500.0

_RESPONSE_MODEL_ABLATIONS: dict[
    Ablation | None, Callable[[ResponseCurveModel], ResponseCurveModel]
] = {
    "drift": lambda model: replace(
        model, variances=replace(model.variances, drift=NEGLIGIBLE_VARIANCE)
    ),
    "demand": lambda model: replace(
        model, exposure_coefficients=replace(model.exposure_coefficients, demand_exponent=0.0)
    ),
}


def ablate_campaign(campaign: Campaign, ablation: Ablation | None) -> Campaign:
    """Return `campaign` without `min_change` or `max_daily_change`, as `ablation` selects."""
    if ablation == "min-change":
        return replace(campaign, min_change=None)
    return replace(campaign, max_daily_change=None) if ablation == "change-limit" else campaign


def ablate_records(records: CampaignRecords, ablation: Ablation | None) -> CampaignRecords:
    """Return `records` without clicks ("clicks") or without restatements ("lag")."""
    if ablation == "clicks":
        missing_clicks = np.full(len(records.observations), np.nan)
        return replace(records, observations=replace(records.observations, clicks=missing_clicks))
    return replace(records, restatements=records.restatements[:0]) if ablation == "lag" else records


def ablate_model(model: BanditModel, ablation: Ablation | None) -> BanditModel:
    """Return `model` without spend caps, conversion delay, drift or demand, per `ablation`."""
    if ablation == "delivery":
        return replace(
            model,
            delivery_hyperparameters=DeliveryHyperparameters(
                cap_hazard=0.0, default_noise_sd=model.delivery_hyperparameters.default_noise_sd
            ),
        )
    if ablation == "lag":
        # The last row applies to every ad line, so only the first delay remains possible.
        log_factors = np.zeros_like(model.delay_model.log_prior_factors)
        log_factors[-1, 1:] = NEGLIGIBLE_LOG_PROBABILITY
        return replace(model, delay_model=replace(model.delay_model, log_prior_factors=log_factors))
    if isinstance(model, SmoothModel) and ablation in _RESPONSE_MODEL_ABLATIONS:
        apply_ablation = _RESPONSE_MODEL_ABLATIONS[ablation]
        return replace(
            model,
            reward_model=apply_ablation(model.reward_model),
            click_model=model.click_model and apply_ablation(model.click_model),
        )
    return model
