"""Schemas for a shared model's settings and for the summary of a fit."""

from dataclasses import dataclass, field

from app.domain.choices import LineEffects, WorkingModel
from app.domain.schema import Interval, ResponseSchema


@dataclass(frozen=True)
class ModelSettings(ResponseSchema):
    """The settings of the model that all campaigns with one objective share."""

    working_model: WorkingModel = "gp"
    """The form of the shared regression on attributes: `linear`, a Gaussian process (`gp`) or a
    neural network (`nn`)."""
    line_effects: LineEffects = "smooth"
    """`smooth` gives each ad line one response curve that drifts over time. `independent` follows
    the paper, and gives each arm (an ad line at one budget) its own random effect."""
    exploration: float = 0.15
    """The multiplier on the standard deviation of posterior samples. 1 is standard Thompson
    sampling."""

    @property
    def model_kind(self) -> tuple[WorkingModel, LineEffects]:
        """The settings that cannot change without a refit."""
        return self.working_model, self.line_effects


@dataclass(frozen=True)
class AttributeEffect(Interval):
    """An attribute's relative effect on reward at equal spend, with a 95% interval.

    For the score objective, the effect is measured in multiples of a typical score.
    """

    attribute: str
    """The attribute's name."""
    value: str | None
    """The attribute's value. Null for a numeric attribute, whose effect is that of an increase by
    one standard deviation."""


@dataclass(frozen=True)
class Accuracy(ResponseSchema):
    """The accuracy of next-day forecasts for individual ad lines."""

    rows: int
    """The number of observations scored."""
    error: float | None
    """The mean absolute error of the model's forecasts."""
    seven_day_error: float | None
    """The mean absolute error of a baseline that uses the last seven days' reward per unit of
    spend."""
    error_ratio: float | None
    """`error` divided by `seven_day_error`. Below 1, the model beats the baseline."""
    coverage: float | None
    """The fraction of rewards inside their 80% interval, among the `coverage_rows` observations."""
    coverage_rows: int
    """The number of observations with an expected reward of at least 5."""
    calibration: float | None = field(default=None, kw_only=True)
    """The coverage over all observations. A count at the edge of its interval gets partial credit,
    so that 0.8 is the ideal value for small counts too."""


@dataclass(frozen=True)
class FitSummary(ResponseSchema):
    """The training statistics stored with a model version."""

    campaigns: int
    """The number of campaigns in the training data."""
    ad_lines: int
    """The number of ad lines in the training data."""
    attribute_effects: tuple[AttributeEffect, ...]
    """The estimated effects of attributes on reward, largest first."""
    accuracy: Accuracy | None
    """Forecast accuracy over each campaign's last week. With more than 3,000 ad lines, it is
    measured on a sample of about 1,000."""
