"""Latency of an uncached allocation with every kind of goal, against one without goals."""

import datetime as dt
import statistics

import orjson

from benchmarks import synthetic_data
from benchmarks.harness import (
    APP_COMMAND,
    BenchmarkClient,
    open_temporary_database,
    print_timing,
    start_server,
)

# Values are (ad line count, day count, request count).
CAMPAIGN_SIZES = {"small": (6, 50, 150), "wide": (100, 730, 30)}
TOMORROW = synthetic_data.YESTERDAY + dt.timedelta(2)


def configure_goals(
    client: BenchmarkClient, campaign_path: str, *, has_overlapping_groups: bool
) -> None:
    """Add a period budget, a target, groups, an ad line end date and events to the campaign.

    The values make both the target and the group bounds binding constraints.
    """

    def send_json(method: str, subpath: str, body: object) -> None:
        client.send_request(method, campaign_path + subpath, orjson.dumps(body))

    campaign = orjson.loads(client.send_request("GET", campaign_path))
    curves = orjson.loads(client.send_request("GET", f"{campaign_path}/response-curves"))
    current_forecast = curves["budgets"][2]
    attributes = campaign["ad_lines"][0]["attributes"]
    groups = [{"attribute": "channel", "value": attributes["channel"], "min_share": 0.45}]
    if has_overlapping_groups:
        groups.append({"attribute": "supply", "value": attributes["supply"], "min_share": 0.6})
    goals = {
        "period_budget": {"amount": round(31 * campaign["daily_budget"]), "period": "month"},
        "target": {"cost_per_result": current_forecast["cost_per_result"]},
        "groups": groups,
    }
    send_json("PATCH", "", goals)
    send_json("PATCH", "/ad-lines/line-2", {"end_date": TOMORROW + dt.timedelta(5)})
    for kind, offset_days, extra_fields in (("exclusion", -12, {}), ("promotion", 2, {"lift": 2})):
        start_date = TOMORROW + dt.timedelta(offset_days)
        dates = {"start_date": start_date, "end_date": start_date + dt.timedelta(3)}
        send_json("POST", "/events", {"id": kind, "kind": kind} | dates | extra_fields)


def measure_invalidated_allocation(
    client: BenchmarkClient, campaign_path: str, iteration: int
) -> float:
    """Rename the campaign to invalidate its allocation, and return the seconds to recompute it."""
    client.send_request("PATCH", campaign_path, orjson.dumps({"name": str(iteration)}))
    return client.measure_request("GET", f"{campaign_path}/allocation")


def main() -> None:
    with (
        open_temporary_database() as database_url,
        start_server([*APP_COMMAND, "serve"], database_url) as client,
    ):
        # No goals, all goals, and all goals with overlapping groups.
        variants = ("plain", "goals", "crossing")
        for size_name, (ad_line_count, day_count, _) in CAMPAIGN_SIZES.items():
            for variant in variants:
                report = synthetic_data.generate_report(
                    f"{size_name}-{variant}", 1, ad_line_count, day_count
                )
                synthetic_data.load_into_database(database_url, report)
        client.send_request("POST", "/v1/refits?wait=true")
        for size_name, (ad_line_count, _, request_count) in CAMPAIGN_SIZES.items():
            paths = [f"/v1/campaigns/{size_name}-{variant}0" for variant in variants]
            configure_goals(client, paths[1], has_overlapping_groups=False)
            configure_goals(client, paths[2], has_overlapping_groups=True)
            # Interleave the variants, so that machine load affects them equally.
            timings = [
                [measure_invalidated_allocation(client, path, iteration) for path in paths]
                for iteration in range(request_count)
            ]
            baseline_seconds, goal_seconds, overlap_seconds = map(
                statistics.median, zip(*timings, strict=True)
            )
            print_timing(
                f"uncached allocation with every goal, {ad_line_count} ad lines",
                goal_seconds,
                baseline_seconds,
            )
            print_timing("the same with overlapping groups", overlap_seconds, baseline_seconds)


if __name__ == "__main__":
    main()
