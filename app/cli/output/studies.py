"""Terminal output for simulation studies: one table of policies per environment."""

from app.cli.output.terminal import print_table
from app.services.offline.studies import StudyReport
from app.simulation.study import MeanEstimate, PolicyEvaluation

DESCRIPTION_BY_POLICY = {
    "ours": "this service with its defaults, starting with no data",
    "yours": "the allocation in your report, never changed",
    "analyst": "budgets in proportion to recent results",
    "analyst:settled": "like analyst, but ignoring the last five days",
    "mcmab": "the paper's policy",
    "even": "the same budget for every ad line",
}
COLUMN_LEGEND = """
Loss is relative to the optimal allocation for the true response curves; lower is better.
"Against" is the difference from the first policy on the same seeds: if its interval includes 0,
run more --seeds. "Moved a day" is the share of the budget that moves between ad lines each day,
after the first two weeks. "Ad lines changed" is the share of ad lines that get a new budget."""
FITTED_ENVIRONMENT_NOTE = (
    "Each simulated campaign copies the largest active ad lines of one of yours, with response "
    "curves sampled from a fit to the report.\nThe environment is this service's own model, which "
    "favours it: only an experiment can show a real lift."
)


def print_study(study: StudyReport) -> None:
    """Print a table of the policies in each environment of `study`, followed by a legend."""
    for environment, evaluations in study.group_by_environment().items():
        _print_environment_table(environment, evaluations, study.seeds)
    print(COLUMN_LEGEND)
    for policy in dict.fromkeys(evaluation.policy for evaluation in study.results):
        if policy in DESCRIPTION_BY_POLICY:
            print(f"  {policy}: {DESCRIPTION_BY_POLICY[policy]}")
    if "fitted" in study.group_by_environment():
        print(FITTED_ENVIRONMENT_NOTE)


def _print_environment_table(
    environment: str, evaluations: list[PolicyEvaluation], seed_count: int
) -> None:
    reference = evaluations[0]
    seed_note = f"with 95% intervals over {seed_count} seeds" if seed_count > 1 else "on one seed"
    print(f"\n{environment}: {reference.measure}, {seed_note}")
    header = ["Policy", "Loss", f"Against {reference.policy}", "Moved a day", "Ad lines changed"]
    rows = [
        [
            evaluation.policy,
            _format_estimate(evaluation.loss),
            _format_estimate(evaluation.gap, sign="+"),
            f"{evaluation.moved:.1%}",
            f"{evaluation.changed:.0%}",
        ]
        for evaluation in evaluations
    ]
    if any(evaluation.usable < 1 for evaluation in evaluations):
        header.append("Budget to active ad lines")
        for row, evaluation in zip(rows, evaluations, strict=True):
            row.append(f"{evaluation.usable:.1%}")
    print_table(header, rows, numeric_columns=range(1, len(header)))
    if reference.misses:
        _print_goal_deviations(evaluations)


def _print_goal_deviations(evaluations: list[PolicyEvaluation]) -> None:
    """Print each policy's deviation from the period budget or target, in percent."""
    header = ["Off the goal", "Mean", "Median", "90th percentile", "Max overshoot"]
    rows = [
        [evaluation.policy, *(f"{percent:.2f}%" for percent in vars(evaluation.misses).values())]
        for evaluation in evaluations
    ]
    print_table(header, rows, numeric_columns=range(1, len(header)))


def _format_estimate(estimate: MeanEstimate, sign: str = "") -> str:
    mean = f"{estimate.mean:{sign}.2f}"
    return mean if estimate.margin is None else f"{mean} ± {estimate.margin:.2f}"
