"""Estimates of each attribute's effect on reward, for any form of the shared regression."""

import numpy as np

from app.bandit.models.model import BanditModel
from app.bandit.preprocessing.history import History
from app.domain.model import AttributeEffect

Z_95 = 1.96  # half-width of a 95% normal interval, in standard deviations
MAX_SAMPLED_AD_LINES = 300
EFFECT_DECIMALS = 4


def estimate_attribute_effects(model: BanditModel, history: History) -> list[AttributeEffect]:
    """Return the effect of each encoded attribute column, largest in magnitude first.

    An effect compares a sample of the ad lines with the same sample after every ad line is given
    the categorical value, or after the numeric attribute is raised by one standard deviation.
    """
    encoder = model.encoder
    encoded, _ = encoder.encode_attributes(history.attributes)
    baseline = encoded[:: len(encoded) // MAX_SAMPLED_AD_LINES + 1]
    columns: list[tuple[str, str | None]] = [(name, value) for name, value in encoder.categories]
    columns += [(name, None) for name in encoder.numeric_names]
    effects = []
    for column_index, (name, value) in enumerate(columns):
        counterfactual = baseline.copy()
        if value is not None:
            attribute_columns = [
                index for index, category in enumerate(encoder.categories) if category[0] == name
            ]
            counterfactual[:, attribute_columns] = 0.0
        counterfactual[:, column_index] += 1.0
        contrast, variance = model.estimate_contrast(counterfactual, baseline)
        if variance > 0:
            interval = contrast + Z_95 * np.sqrt(variance) * np.array([0, -1, 1])
            if model.objective.is_additive:
                interval = np.expm1(interval)
            mean, low, high = interval.round(EFFECT_DECIMALS).tolist()
            effects.append(AttributeEffect(mean, low, high, attribute=name, value=value))
    return sorted(effects, key=lambda effect: -abs(effect.mean))
