"""Preparation of a history for training: maturity ratios, refunds and masked observations."""

from dataclasses import dataclass, replace

import numpy as np

from app.bandit.arrays import FloatArray
from app.bandit.models.conversion_delay.likelihood import DelayLikelihood
from app.bandit.models.conversion_delay.model import (
    ConversionDelayModel,
    build_default_delay_model,
    fit_delay_model,
)
from app.bandit.preprocessing.corrections import subtract_refunds
from app.bandit.preprocessing.history import History
from app.bandit.preprocessing.outages import Outages, detect_outages
from app.bandit.preprocessing.scales import estimate_reward_per_event
from app.domain.objective import Objective

MIN_MATURITY_RATIO = 0.02  # a less mature observation is not informative yet


@dataclass(frozen=True)
class PreprocessedHistory:
    """A history as it was reported, and as the models use it."""

    reported_history: History  # every observation, with its maturity ratio
    training_history: History  # misleading observations are NaN
    outages: Outages
    event_size: FloatArray  # (C,) the reward of one event; infinite for scores


def preprocess_history(
    history: History, objective: Objective, delay_model: ConversionDelayModel
) -> PreprocessedHistory:
    """Return `history` with maturity ratios, together with its training version.

    The training version is net of promotions and refunds. It masks the rewards of outages, excluded
    days, partial days, days without spend and immature observations.
    """
    net_history = _with_refunds_netted(history.without_event_effects(), objective)
    event_size = estimate_reward_per_event(net_history, objective)
    if objective.has_conversion_delay:
        maturity_ratio = delay_model.compute_maturity_ratio(
            DelayLikelihood(net_history, event_size[net_history.campaign_index])
        )
        history = replace(history, maturity_ratio=maturity_ratio)
        net_history = replace(net_history, maturity_ratio=maturity_ratio)
    outages = detect_outages(history.without_event_effects(), event_size)
    training_history = outages.mask_history(net_history).without_event_spend()
    is_usable = (history.spend > 0) & ~history.is_partial
    is_mature = history.maturity_ratio > MIN_MATURITY_RATIO
    training_history = replace(
        training_history,
        reward=np.where(is_usable & is_mature, training_history.reward, np.nan),
        clicks=np.where(is_usable, training_history.clicks, np.nan),
    )
    return PreprocessedHistory(history, training_history, outages, event_size)


def fit_delay_model_from_history(history: History, objective: Objective) -> ConversionDelayModel:
    """Return a delay model fitted to `history`, or the default if `objective` has no delay."""
    if not objective.has_conversion_delay:
        return build_default_delay_model()
    return fit_delay_model(build_delay_likelihood(history, objective))


def build_delay_likelihood(history: History, objective: Objective) -> DelayLikelihood:
    """Return the conversion delay likelihood of `history`, net of promotions and refunds."""
    net_history = _with_refunds_netted(history.without_event_effects(), objective)
    event_size = estimate_reward_per_event(net_history, objective)
    return DelayLikelihood(net_history, event_size[net_history.campaign_index])


def _with_refunds_netted(history: History, objective: Objective) -> History:
    has_refunds = objective.is_monetary and (history.reward < 0).any()
    return replace(history, reward=subtract_refunds(history.reward)) if has_refunds else history
