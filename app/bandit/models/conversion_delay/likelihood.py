"""The likelihood of each candidate delay, from restatements and from the timing of results.

Results that are dated by the purchase also come from earlier days' traffic. The compiled functions
compute that carry-over.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.bandit.arrays import (
    TINY,
    BoolArray,
    FloatArray,
    StructuredArray,
    StructuredScalar,
    compute_row_medians,
)
from app.bandit.models.conversion_delay.distributions import (
    AGES_DAYS,
    CARRY_OVER_KERNELS,
    DELAY_CDFS,
    OUTAGE_LIKE_DELAY_MASK,
)
from app.bandit.preprocessing.history import History
from app.bandit.preprocessing.scales import DEFAULT_ELASTICITY
from app.domain.observations import RECENT_DAYS
from app.jit import compile_inline, compile_jit

BACKFILL_WINDOW_DAYS = 7  # the mean traffic of this many first days is assumed for earlier days
MIN_CARRY_OVER_PROBABILITY = 1e-4  # a less probable kernel is treated as no carry-over

CLICK_PSEUDOCOUNT = 0.5  # keeps the log of a day without clicks finite
TIMING_WINDOW_DAYS = 2 * RECENT_DAYS
# Of an ad line's daily log rate. It limits how much a large count says about timing.
DAILY_RATE_VARIANCE = 0.15**2
TIMING_DEGREES_OF_FREEDOM = 8.0  # of Student's t, because results also vary for other reasons
# Results that are not proportional to traffic must not be mistaken for carry-over.
TRAFFIC_EXPONENTS = (0.3, 0.6, 1.0, 1.4)


@dataclass(frozen=True)
class DelayLikelihood:
    """The likelihood of each ad line's conversion delay, given a history."""

    history: History
    event_size: FloatArray  # (L,) the reward of one event

    @cached_property
    def traffic(self) -> FloatArray:
        """Each day's clicks (L, W), imputed from spend where they are unknown."""
        history = self.history
        has_spend = history.spend > 0
        spend_exposure = np.fmax(history.spend, 0.0) ** DEFAULT_ELASTICITY
        clicks = history.clicks + CLICK_PSEUDOCOUNT
        click_rate = compute_row_medians(np.where(has_spend, clicks, np.nan) / spend_exposure, 1.0)
        return np.where(has_spend & (clicks > 0), clicks, spend_exposure * click_rate[:, None])

    @cached_property
    def may_have_earlier_traffic(self) -> BoolArray:
        """Whether each ad line (L,) spent on its campaign's first day with spend in the history."""
        history = self.history
        campaign_has_spend = history.sum_by_campaign(history.spend > 0) > 0
        first_column = campaign_has_spend.argmax(axis=1)[history.campaign_index]
        return history.spend[np.arange(len(first_column)), first_column] > 0

    def compute_likelihoods(self) -> FloatArray:
        """Return the likelihoods (L, delays), scaled so that each ad line's maximum is 1."""
        log_likelihoods = (
            self._compute_restatement_log_likelihoods() + self._compute_timing_log_likelihoods()
        )
        return np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))

    def _compute_restatement_log_likelihoods(self) -> FloatArray:
        """Return the binomial log likelihoods (L, delays) of the restatements.

        A result reported by `next_age` was already reported by `age` with probability
        cdf(age) / cdf(next_age). Purchase-dated candidates get the likelihood of "no delay".
        """
        restatements, ad_line_count = self.history.restatements, len(self.event_size)
        pair_keys = restatements["age"].astype(np.int64) * len(AGES_DAYS) + restatements["next_age"]
        unique_keys, pair_index = np.unique(pair_keys, return_inverse=True)
        early_reward, late_reward = np.zeros((2, ad_line_count, len(unique_keys)))
        early_reward[restatements["ad_line"], pair_index] = restatements["before"]
        late_reward[restatements["ad_line"], pair_index] = np.maximum(
            restatements["after"] - restatements["before"], 0.0
        )
        age, next_age = np.divmod(unique_keys, len(AGES_DAYS))
        early_probability = (DELAY_CDFS[:, age] / DELAY_CDFS[:, next_age]).T
        click_dated = (
            early_reward @ np.log(early_probability) + late_reward @ np.log1p(-early_probability)
        ) / self.event_size[:, None]
        return np.hstack([click_dated, click_dated[:, :1].repeat(len(CARRY_OVER_KERNELS), axis=1)])

    def _compute_timing_log_likelihoods(self) -> FloatArray:
        """Return the log likelihoods (L, delays) of the days on which recent results occurred.

        They are multinomial given each ad line's total, and then tempered to have heavy tails.
        """
        history = self.history
        is_included = history.is_informative & history.is_complete
        is_included[:, :-TIMING_WINDOW_DAYS] = False
        events, traffic = np.where(is_included, history.reward, 0.0), self.traffic * is_included
        events /= self.event_size[:, None]
        event_count = events.sum(axis=1, keepdims=True)
        traffic_term = (events * np.log(traffic + TINY)).sum(axis=1, keepdims=True)

        def compute_no_delay_log_likelihood(exponent: float) -> FloatArray:
            exposure = (traffic**exponent).sum(axis=1, keepdims=True)
            return exponent * traffic_term - event_count * np.log(exposure + TINY)

        click_dated = self._sum_by_age(events) @ np.log(DELAY_CDFS.T) + traffic_term
        click_dated -= event_count * np.log(self._sum_by_age(traffic) @ DELAY_CDFS.T + TINY)
        best_fit = np.max(list(map(compute_no_delay_log_likelihood, TRAFFIC_EXPONENTS)), axis=0)
        click_dated += best_fit - compute_no_delay_log_likelihood(1.0)
        # A sudden stop in results must not be mistaken for a delay that neither the restatements
        # nor the user's configuration support.
        is_configured = ~np.isnan(history.ad_line_metadata["delay_days"])[:, None]
        click_dated = np.where(
            OUTAGE_LIKE_DELAY_MASK & ~is_configured,
            np.minimum(click_dated, click_dated[:, :1]),
            click_dated,
        )
        purchase_dated = compute_carry_over_log_likelihoods(
            self.traffic,
            np.where(is_included, events, np.nan),
            self.may_have_earlier_traffic,
            CARRY_OVER_KERNELS,
        )
        log_likelihoods = np.hstack([click_dated, purchase_dated])
        dispersion = 1 + DAILY_RATE_VARIANCE * event_count / np.maximum(
            is_included.sum(axis=1, keepdims=True), 1
        )
        deviance = 2 * (log_likelihoods.max(axis=1, keepdims=True) - log_likelihoods) / dispersion
        return -TIMING_DEGREES_OF_FREEDOM / 2 * np.log1p(deviance / TIMING_DEGREES_OF_FREEDOM)

    def _sum_by_age(self, values: FloatArray) -> FloatArray:
        """Return the sums (L, ages) of `values` (L, W) over the observations of each age."""
        bins = np.arange(len(values))[:, None] * len(AGES_DAYS) + self.history.age
        sums = np.bincount(bins.ravel(), values.ravel(), len(values) * len(AGES_DAYS))
        return sums.reshape(len(values), len(AGES_DAYS)).astype(np.float64)


@compile_jit
def compute_carry_over_log_likelihoods(
    traffic: FloatArray,
    events: FloatArray,
    may_have_earlier_traffic: BoolArray,
    kernels: StructuredArray,
) -> FloatArray:
    """Return the multinomial log likelihoods (L, kernels) of the days on which events occurred.

    `traffic` and `events` are (L, W). Days on which `events` is NaN are ignored.
    """
    log_likelihoods = np.zeros((len(traffic), len(kernels)))
    carried_traffic = np.empty(traffic.shape[1])
    for ad_line in range(len(traffic)):
        for kernel_index in range(len(kernels)):
            _apply_carry_over(
                traffic[ad_line],
                kernels[kernel_index],
                may_have_earlier_traffic[ad_line],
                carried_traffic,
            )
            total_count = exposure = 0.0
            for day, count in enumerate(events[ad_line]):
                if count > 0:
                    log_likelihoods[ad_line, kernel_index] += count * math.log(carried_traffic[day])
                    total_count += count
                if count >= 0:
                    exposure += carried_traffic[day]
            if total_count > 0:
                log_likelihoods[ad_line, kernel_index] -= total_count * math.log(exposure)
    return log_likelihoods


@compile_jit
def compute_carry_over_traffic(
    traffic: FloatArray,
    probabilities: FloatArray,
    may_have_earlier_traffic: BoolArray,
    kernels: StructuredArray,
) -> FloatArray:
    """Return `traffic` (L, W) after carry-over, weighted by `probabilities` (L, kernels)."""
    weighted_sum = np.zeros(traffic.shape)
    carried_traffic = np.empty(traffic.shape[1])
    for ad_line in range(len(traffic)):
        for kernel_index in range(len(kernels)):
            probability = probabilities[ad_line, kernel_index]
            if probability > MIN_CARRY_OVER_PROBABILITY:
                _apply_carry_over(
                    traffic[ad_line],
                    kernels[kernel_index],
                    may_have_earlier_traffic[ad_line],
                    carried_traffic,
                )
            kernel_traffic = (
                carried_traffic if probability > MIN_CARRY_OVER_PROBABILITY else traffic[ad_line]
            )
            for day in range(len(kernel_traffic)):
                weighted_sum[ad_line, day] += probability * kernel_traffic[day]
    return weighted_sum


@compile_inline
def _apply_carry_over(
    traffic: FloatArray,
    kernel: StructuredScalar,
    may_have_earlier_traffic: bool,  # noqa: FBT001
    carried_traffic: FloatArray,
) -> None:
    """Write `carried_traffic` (W,) in place, as one ad line's `traffic` convolved with `kernel`."""
    first_day = 0
    while first_day < len(traffic) - 1 and traffic[first_day] == 0:
        carried_traffic[first_day] = 0.0
        first_day += 1
    has_earlier_traffic = kernel.has_earlier_traffic and may_have_earlier_traffic
    adstock = 0.0
    if has_earlier_traffic:
        initial_traffic = traffic[first_day : first_day + BACKFILL_WINDOW_DAYS]
        for daily_traffic in initial_traffic:
            adstock += daily_traffic / len(initial_traffic)
    smoothing_factor = 1 / (1 + kernel.mean_days)
    for day in range(first_day, len(traffic)):
        adstock += smoothing_factor * (traffic[day] - adstock)
        carried_traffic[day] = (
            kernel.immediate_fraction * traffic[day] + (1 - kernel.immediate_fraction) * adstock
        )
