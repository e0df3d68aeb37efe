"""An auction model, in which an ad line buys its cheapest impressions first.

Prices are log-normal, and the response curve follows from them instead of being assumed. Let f be
the fraction of its inventory's total cost that an ad line spends, s the standard deviation of log
prices, and Phi the normal CDF. If an impression's expected results are proportional to its price
to the power q, the ad line wins this fraction of the inventory's results:

    Phi(Phi^-1(f) + (1 - q) s)
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from app.bandit.arrays import FloatArray, IntArray
from app.simulation.environments.synthetic import sample_attribute_codes, sample_attribute_effects

MEDIAN_DAILY_BUDGET, LOG_BUDGET_SD = 600, 0.4
LOG_PRICE_SD_BY_CHANNEL = np.array([0.3, 0.5, 0.8, 1.2])  # s
MEDIAN_INVENTORY_COST_RATIO, LOG_INVENTORY_COST_SD = 9.0, 0.8  # inventory cost / even budget
MIN_INVENTORY_COST_RATIO = 1.5
MAX_INVENTORY_FRACTION = 0.98  # upper bound on f
CLICK_PRICE_EXPONENT, CONVERSION_PRICE_EXPONENT = 0.15, 0.3  # q
MEAN_DAILY_CLICKS, MEAN_DAILY_CONVERSIONS = 120.0, 7.0  # per ad line, at its even budget
# These scale the attribute effects of the synthetic markets.
CLICK_EFFECT_SCALE, CONVERSION_RATE_EFFECT_SCALE = 0.55, 0.4
LOG_CLICK_SD, LOG_CONVERSION_RATE_SD = 0.3, 0.25  # of an ad line's random effects
MEAN_DELAY_DAYS_BY_CHANNEL, LOG_DELAY_SD = np.array([0.0, 2.0, 5.0, 10.0]), 0.15
CAPPED_AD_LINE_FRACTION = 0.4
SPEND_CAP_RANGE = (0.7, 1.3)  # multiples of the even budget


@dataclass(frozen=True)
class AuctionModel:
    """The auction parameters of an account's ad lines. Arrays are (M, K) unless noted.

    `spend` and `demand` arguments broadcast to (M, K, J). Demand is 1 on a typical day.
    """

    daily_budgets: FloatArray  # (M,)
    even_budgets: FloatArray
    attribute_codes: dict[str, IntArray]  # indices into each `VALUES_BY_ATTRIBUTE` entry
    inventory_cost: FloatArray  # cost of all the impressions available on a typical day
    log_price_sd: FloatArray
    clicks_at_even_budget: FloatArray
    conversions_at_even_budget: FloatArray
    mean_delay_days: FloatArray
    spend_caps: FloatArray  # maximum spend that the bid allows; infinite if uncapped

    def compute_expected_clicks(self, spend: FloatArray, demand: FloatArray) -> FloatArray:
        """Return the expected clicks (M, K, J) that `spend` buys at `demand`."""
        return self._compute_expected_count(
            self.clicks_at_even_budget, CLICK_PRICE_EXPONENT, spend, demand
        )

    def compute_expected_conversions(self, spend: FloatArray, demand: FloatArray) -> FloatArray:
        """Return the expected conversions (M, K, J) that `spend` buys at `demand`."""
        return self._compute_expected_count(
            self.conversions_at_even_budget, CONVERSION_PRICE_EXPONENT, spend, demand
        )

    def _compute_expected_count(
        self,
        count_at_even_budget: FloatArray,
        price_exponent: float,
        spend: FloatArray,
        demand: FloatArray,
    ) -> FloatArray:
        """Evaluate the module's formula, scaled to match `count_at_even_budget` at demand 1."""
        shift = (1 - price_exponent) * self.log_price_sd
        inventory_count = count_at_even_budget / ndtr(
            ndtri(self.even_budgets / self.inventory_cost) + shift
        )
        cost_fraction = np.minimum(
            spend / (demand * self.inventory_cost[..., None]), MAX_INVENTORY_FRACTION
        )
        expected_count: FloatArray = (
            demand * inventory_count[..., None] * ndtr(ndtri(cost_fraction) + shift[..., None])
        )
        return expected_count


def generate_auction_model(
    rng: np.random.Generator, shape: tuple[int, int], active_ad_line_count: int
) -> AuctionModel:
    """Return a random auction model for an account of `shape` (M, K).

    The even budget is the daily budget divided by `active_ad_line_count`, the number of ad lines
    per campaign that are active at first.
    """
    codes = sample_attribute_codes(rng, shape)
    daily_budgets = np.round(rng.lognormal(np.log(MEDIAN_DAILY_BUDGET), LOG_BUDGET_SD, shape[0]))
    even_budgets = np.broadcast_to(daily_budgets[:, None] / active_ad_line_count, shape)
    relative_clicks = np.exp(
        CLICK_EFFECT_SCALE * sample_attribute_effects(rng, codes)
        + rng.normal(0, LOG_CLICK_SD, shape)
    )
    relative_conversion_rates = np.exp(
        CONVERSION_RATE_EFFECT_SCALE * sample_attribute_effects(rng, codes)
        + rng.normal(0, LOG_CONVERSION_RATE_SD, shape)
    )
    channel_delays = rng.permutation(MEAN_DELAY_DAYS_BY_CHANNEL)[codes["channel"]]
    is_capped = rng.random(shape) < CAPPED_AD_LINE_FRACTION
    cost_ratios = rng.lognormal(np.log(MEDIAN_INVENTORY_COST_RATIO), LOG_INVENTORY_COST_SD, shape)
    return AuctionModel(
        daily_budgets=daily_budgets,
        even_budgets=even_budgets,
        attribute_codes=codes,
        inventory_cost=even_budgets * np.maximum(cost_ratios, MIN_INVENTORY_COST_RATIO),
        log_price_sd=rng.permutation(LOG_PRICE_SD_BY_CHANNEL)[codes["channel"]],
        clicks_at_even_budget=MEAN_DAILY_CLICKS * relative_clicks / relative_clicks.mean(),
        conversions_at_even_budget=(
            MEAN_DAILY_CONVERSIONS
            * relative_clicks
            * relative_conversion_rates
            / (relative_clicks * relative_conversion_rates).mean()
        ),
        mean_delay_days=channel_delays * rng.lognormal(0, LOG_DELAY_SD, shape),
        spend_caps=np.where(is_capped, even_budgets * rng.uniform(*SPEND_CAP_RANGE, shape), np.inf),
    )
