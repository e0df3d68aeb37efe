"""Entry points that build and fit one objective's model, for either `line_effects` setting."""

from dataclasses import replace
from functools import cache

from app.bandit.models.delivery.model import fit_delivery_hyperparameters
from app.bandit.models.independent.fit import fit_independent_model
from app.bandit.models.independent.model import IndependentModel, build_independent_prior
from app.bandit.models.smooth.fit import fit_smooth_model
from app.bandit.models.smooth.model import SmoothModel, build_smooth_prior
from app.bandit.models.training_data import (
    PreprocessedHistory,
    fit_delay_model_from_history,
    preprocess_history,
)
from app.bandit.preprocessing.history import History
from app.domain.choices import LineEffects
from app.domain.model import ModelSettings
from app.domain.objective import Objective

BanditModel = SmoothModel | IndependentModel


@cache
def build_prior_model(objective: Objective, line_effects: LineEffects) -> BanditModel:
    """Return the model to use before any data has been fitted."""
    return (
        build_smooth_prior(objective)
        if line_effects == "smooth"
        else build_independent_prior(objective)
    )


def fit_model(history: History, objective: Objective, settings: ModelSettings) -> BanditModel:
    """Return a model fitted to `history`, including its conversion delay and delivery models."""
    delay_model = fit_delay_model_from_history(history, objective)
    delivery_hyperparameters = fit_delivery_hyperparameters(history.without_event_spend())
    training_history = preprocess_history(history, objective, delay_model).training_history
    if settings.line_effects == "smooth":
        smooth_model = fit_smooth_model(
            training_history, objective, settings.working_model, delivery_hyperparameters
        )
        return replace(smooth_model, delay_model=delay_model)
    model = fit_independent_model(training_history, objective, settings.working_model)
    return replace(
        model, delay_model=delay_model, delivery_hyperparameters=delivery_hyperparameters
    )


def preprocess_for_model(model: BanditModel, history: History) -> PreprocessedHistory:
    """Return `history` preprocessed with the objective and delay model of `model`."""
    return preprocess_history(history, model.objective, model.delay_model)


def compute_default_grid_size(ad_line_count: int, line_effects: LineEffects) -> int:
    """Return the default number of equal shares that a campaign's budget is divided into.

    A fine grid does not harm smooth curves, but each independent arm must be learned separately.
    """
    if line_effects == "smooth":
        return min(max(40 * ad_line_count, 400), 4000)
    return max(2 * ad_line_count, 50)
