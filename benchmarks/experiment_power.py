"""Coverage and power of the service's experiment designs, simulated in the `drifting` market."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from app.bandit.arrays import BoolArray
from app.domain.campaign import ONE_DAY
from app.domain.choices import ControlStrategy, ExperimentDesign
from app.domain.experiment import ArmAssignment, Experiment, ExperimentReport
from app.domain.model import ModelSettings
from app.domain.observations import DAYS_PER_WEEK
from app.recommendation.experiments import designs
from app.recommendation.experiments.designs import PRE_PERIOD_DAYS, CampaignTimeSeries
from app.recommendation.experiments.evaluation import ExperimentData, evaluate_experiment
from app.simulation.bandit_policy import BanditPolicy, InMemoryRecommender
from app.simulation.baselines.heuristics import PROPORTIONAL_RULES, ProportionalPolicy
from app.simulation.environments.synthetic import MAIN_MARKETS, generate_market
from app.simulation.episode import EnvironmentSize

WARMUP_DAYS, AD_LINES_PER_CAMPAIGN = 56, 10
AB_TEST_COUNT, AA_TEST_COUNT = 20, 1000


class ExperimentConfig(NamedTuple):
    """The design and size of a simulated experiment."""

    design: ExperimentDesign
    campaign_count: int
    day_count: int


EXPERIMENT_CONFIGS = (
    ExperimentConfig("pairs", 30, 21),
    ExperimentConfig("pairs", 6, 21),
    ExperimentConfig("alternating", 4, 56),
    ExperimentConfig("alternating", 1, 56),
)


def build_treatment_mask(
    assignments: list[ArmAssignment], campaign_indices: list[int], config: ExperimentConfig
) -> BoolArray:
    """Return a mask (campaigns, days) of the days on which the bandit sets a campaign's budgets."""
    is_treated = np.zeros((config.campaign_count, config.day_count), dtype=bool)
    for assignment, campaign_index in zip(assignments, campaign_indices, strict=True):
        is_control_day = np.isin(
            np.arange(config.day_count) // DAYS_PER_WEEK, assignment.control_weeks
        )
        is_treated[campaign_index] = (assignment.arm != "control") & ~is_control_day
    return is_treated


def simulate_experiment(
    config: ExperimentConfig, seed: int, control: ControlStrategy, *, with_bandit: bool
) -> tuple[ExperimentData, BoolArray]:
    """Return a simulated experiment's data, and its treatment mask in assignment order.

    During the warm-up, campaigns follow the `even` or `analyst` rule. The control arm then keeps
    that rule's last allocation. Without `with_bandit`, both arms keep it: an A/A test.
    """
    size = EnvironmentSize(
        config.campaign_count, AD_LINES_PER_CAMPAIGN, WARMUP_DAYS + config.day_count
    )
    market = generate_market(MAIN_MARKETS["drifting"], size, seed)
    cohort = np.arange(config.campaign_count)
    warmup_policy = ProportionalPolicy(
        market.account, PROPORTIONAL_RULES["even" if control == "even" else "analyst"]
    )
    bandit = BanditPolicy(market.account, seed, InMemoryRecommender(ModelSettings()))
    start_date = bandit.today + WARMUP_DAYS * ONE_DAY
    shape = (config.campaign_count, size.day_count)
    time_series = CampaignTimeSeries(np.zeros(shape), np.zeros(shape), np.ones(shape, bool))

    def run_day(day: int, budgets: np.ndarray) -> None:
        feedback = market.simulate_day(cohort, day, budgets)
        warmup_policy.observe_feedback(cohort, day, feedback)
        if with_bandit:
            bandit.observe_feedback(cohort, day, feedback)
        time_series.reward[:, day] = feedback.reward.sum(1)
        time_series.spend[:, day] = feedback.spend.sum(1)

    for day in range(WARMUP_DAYS):
        run_day(day, warmup_policy.select_budgets(cohort, day))
    control_budgets = warmup_policy.select_budgets(cohort, WARMUP_DAYS)
    warmup_series = time_series[:, :WARMUP_DAYS]
    assignments = designs.assign_arms(
        config.design, bandit.campaigns, warmup_series, config.day_count, seed
    )
    campaign_indices = [bandit.campaigns.index(assignment.campaign) for assignment in assignments]
    is_treated = build_treatment_mask(assignments, campaign_indices, config)
    for day in range(WARMUP_DAYS, size.day_count):
        treatment_budgets = bandit.select_budgets(cohort, day) if with_bandit else control_budgets
        is_treated_today = is_treated[:, day - WARMUP_DAYS, None]
        run_day(day, np.where(is_treated_today, treatment_budgets, control_budgets))

    end_date = start_date + (config.day_count - 1) * ONE_DAY
    experiment = Experiment(
        id="test",
        name=None,
        control=control,
        start_date=start_date,
        end_date=end_date,
        seed=seed,
        design=config.design,
        size=assignments[-1].pair,
        planned_end_date=end_date,
        verdict_date=end_date + ONE_DAY,
        detectable_lift=designs.estimate_detectable_lift(
            config.design, warmup_series, config.day_count
        ),
    )
    experiment_series = time_series[campaign_indices, WARMUP_DAYS - PRE_PERIOD_DAYS :]
    data = ExperimentData(
        experiment, assignments, experiment_series, end_date + ONE_DAY, len(assignments)
    )
    return data, is_treated[campaign_indices]


def evaluate_with_detectable_lift(data: ExperimentData, is_treated: BoolArray) -> ExperimentReport:
    """Return the report after injecting the experiment's `detectable_lift` on the treated days."""
    reward = data.time_series.reward.copy()
    reward[:, PRE_PERIOD_DAYS:] *= 1 + is_treated * data.experiment.detectable_lift
    return evaluate_experiment(
        replace(data, time_series=replace(data.time_series, reward=reward))
    ).report


def run_aa_tests(config: ExperimentConfig) -> str:
    """Return a summary of the coverage, false positive rate and power at the detectable lift."""
    simulations = [
        simulate_experiment(config, seed, "even", with_bandit=False)
        for seed in range(AA_TEST_COUNT)
    ]
    reports = [evaluate_experiment(data).report for data, _ in simulations]
    coverage = np.mean(
        [report.reward_lift.low <= 0 <= report.reward_lift.high for report in reports]
    )
    false_positive_rate = np.mean([report.verdict == "better" for report in reports])
    detectable_lift = np.median([report.detectable_lift for report in reports])
    power = np.mean(
        [
            evaluate_with_detectable_lift(data, is_treated).verdict == "better"
            for data, is_treated in simulations
        ]
    )
    return (
        f"A/A coverage {coverage:.1%}, false positive rate {false_positive_rate:.1%}; "
        f"median detectable lift {detectable_lift:.0%}, power at that lift {power:.0%}"
    )


def run_ab_tests(config: ExperimentConfig, control: ControlStrategy) -> str:
    """Return a summary of the bandit's measured lift over `control`, its margin and the power."""
    reports = [
        evaluate_experiment(simulate_experiment(config, seed, control, with_bandit=True)[0]).report
        for seed in range(AB_TEST_COUNT)
    ]
    mean_lift = np.mean([report.reward_lift.mean for report in reports])
    margin = np.mean([(report.reward_lift.high - report.reward_lift.low) / 2 for report in reports])
    power = np.mean([report.verdict == "better" for report in reports])
    return f"against {control}: lift {mean_lift:+.1%}, interval ±{margin:.1%}, power {power:.0%}"


def main() -> None:
    for config in EXPERIMENT_CONFIGS:
        print(config, run_aa_tests(config), flush=True)
    for config in EXPERIMENT_CONFIGS[::2]:
        for control in ("even", "current"):
            print(config, run_ab_tests(config, control), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
