"""Terminal output for allocations and recommendations."""

from decimal import Decimal

from app.cli.output.terminal import print_alerts, print_notes, print_table
from app.domain.allocation import (
    AllocatedLine,
    BaseAllocation,
    Pacing,
    RecommendedAdLine,
    RecommendedAllocation,
)
from app.domain.campaign import build_unique_labels
from app.domain.money import format_amount
from app.domain.schema import Interval

# Expected spend is printed only if it is below this fraction of the allocated budget.
UNDERSPEND_THRESHOLD_FRACTION = Decimal("0.95")


def print_allocation(allocation: BaseAllocation) -> None:
    """Print a campaign's budget, alerts, ad line table and notes."""
    _print_allocation_details(allocation.campaign_id, allocation, expected_change=None)


def print_recommended_allocation(allocation: RecommendedAllocation) -> None:
    """Print `allocation` with its expected change, and the forecasts at other budgets."""
    _print_allocation_details(
        allocation.name or allocation.campaign_id, allocation, allocation.expected_change
    )
    if allocation.unallocated < allocation.daily_budget:
        _print_budget_scenarios(allocation)


def _print_allocation_details(
    title: str, allocation: BaseAllocation, expected_change: Interval | None
) -> None:
    budget = format_amount(allocation.daily_budget, allocation.currency)
    qualifier = "up to " if allocation.unallocated else ""
    print(f"\n{title}: {qualifier}{budget} {allocation.currency} on {allocation.date}")
    if allocation.pacing:
        _print_pacing(allocation.pacing, allocation.currency)
    print_alerts(allocation.alerts)
    funded_ad_lines = [
        ad_line for ad_line in allocation.ad_lines if ad_line.budget or _get_current_budget(ad_line)
    ]
    if funded_ad_lines:
        _print_ad_line_table(
            sorted(funded_ad_lines, key=lambda ad_line: -ad_line.budget), allocation
        )
        if len(funded_ad_lines) < len(allocation.ad_lines):
            unfunded_count = len(allocation.ad_lines) - len(funded_ad_lines)
            print(f"  Other ad lines, which get 0: {unfunded_count}.")
        expected_spend = sum(
            (ad_line.expected_spend or Decimal(0) for ad_line in funded_ad_lines), Decimal(0)
        )
        allocated_budget = allocation.daily_budget - allocation.unallocated
        if expected_spend < UNDERSPEND_THRESHOLD_FRACTION * allocated_budget:
            print(f"  Expected spend: {format_amount(expected_spend, allocation.currency)}")
        print(f"  Expected result: {_format_interval(allocation.expected_reward)}")
        if expected_change:
            print(
                f"  Expected change: {_format_interval(expected_change, sign='+')}, "
                "compared with the current shares"
            )
    print_notes(allocation.notes)


def _print_pacing(pacing: Pacing, currency: str) -> None:
    period_budget, spent, remaining, projected = (
        format_amount(amount, currency)
        for amount in (pacing.amount, pacing.spent, pacing.remaining, pacing.projected)
    )
    print(
        f"  Of {period_budget} for {pacing.start_date} to {pacing.end_date}: {spent} spent, "
        f"{remaining} remaining, {projected} projected."
    )


def _print_budget_scenarios(allocation: RecommendedAllocation) -> None:
    """Print a table of the expected spend, result and efficiency at other daily budgets."""
    is_revenue = any(scenario.return_on_spend is not None for scenario in allocation.budgets)
    efficiency_columns = (
        ("ROAS", "Marginal ROAS") if is_revenue else ("Cost per result", "Marginal cost")
    )
    rows = [
        (
            format_amount(scenario.daily_budget, allocation.currency),
            format_amount(scenario.expected_spend, allocation.currency),
            _format_number(scenario.expected_reward.mean),
            _format_number(scenario.return_on_spend if is_revenue else scenario.cost_per_result),
            _format_number(
                scenario.marginal_return_on_spend
                if is_revenue
                else scenario.marginal_cost_per_result
            ),
        )
        for scenario in allocation.budgets
    ]
    print()
    print_table(
        ("At other budgets", "Spend", "Result", *efficiency_columns), rows, numeric_columns=range(5)
    )
    print_notes(allocation.budget_notes)


def _print_ad_line_table(ad_lines: list[AllocatedLine], allocation: BaseAllocation) -> None:
    label_by_id = build_unique_labels({ad_line.id: ad_line.name for ad_line in allocation.ad_lines})
    is_revenue = any(ad_line.return_on_spend is not None for ad_line in ad_lines)

    def format_budget(amount: Decimal | float | None) -> str:
        return "" if amount is None else format_amount(amount, allocation.currency)

    def format_efficiency(ad_line: AllocatedLine) -> str:
        return _format_number(ad_line.return_on_spend if is_revenue else ad_line.cost_per_result)

    efficiency_column = "ROAS, 14 days" if is_revenue else "Cost per result, 14 days"
    rows = [
        (
            label_by_id[ad_line.id],
            format_efficiency(ad_line),
            format_budget(_get_current_budget(ad_line)),
            format_budget(ad_line.budget),
            ad_line.reason,
        )
        for ad_line in ad_lines
    ]
    print_table(
        ("Ad line", efficiency_column, "Current", "Recommended", "Why"),
        rows,
        numeric_columns=range(1, 4),
    )


def _get_current_budget(ad_line: AllocatedLine) -> Decimal | None:
    return (
        ad_line.current_budget
        if isinstance(ad_line, RecommendedAdLine)
        else ad_line.previous_budget
    )


def _format_number(value: float | None) -> str:
    """Format `value` with 3 significant digits below 1, no decimals from 1000, and otherwise 2."""
    if value is None:
        return "-"
    return f"{value:.3g}" if 0 < value < 1 else f"{value:,.{0 if value >= 1000 else 2}f}"


def _format_interval(interval: Interval, sign: str = "") -> str:
    spec = f"{sign}z,.{0 if abs(interval.high) >= 100 else 1}f"
    return f"{interval.mean:{spec}} (80% interval {interval.low:{spec}} to {interval.high:{spec}})"
