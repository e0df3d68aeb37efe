"""Random sequences of imports: each stores the true observations, or changes nothing."""

import random
from dataclasses import dataclass

import pytest

from tests.ingest.report_files import generate_metrics
from tests.support import assert_problem, assert_success, format_day

DAY_COUNT = 24
AD_LINE_NAMES = ["Brand", "Kites", "Mugs", "Lamps", "Sails"]
HEADER_BY_PLATFORM = {
    "google": ("Day", "Campaign", "Campaign ID", "Cost", "Clicks"),
    "microsoft": ("TimePeriod", "CampaignName", "CampaignId", "Spend", "Clicks"),
}


@dataclass(frozen=True)
class TrueAdLine:
    """An ad line as it exists on its platform."""

    seed: int
    source: str
    name: str
    rename_day: int  # DAY_COUNT if it is never renamed
    active_days: range

    def get_name_on(self, export_day):
        """Return the name on `export_day`, which a report uses for all of the ad line's rows."""
        return f"{self.name} 2" if export_day >= self.rename_day else self.name


def generate_ad_lines(rng):
    """Return three ad lines for each of two accounts. Names can repeat across accounts."""
    ad_lines = []
    for source in ("first", "second"):
        for name in rng.sample(AD_LINE_NAMES, 3):
            active_days = range(rng.choice([0, 0, 8]), rng.choice([DAY_COUNT, DAY_COUNT, 14]))
            rename_day = rng.choice([rng.randrange(DAY_COUNT), DAY_COUNT])
            ad_lines.append(TrueAdLine(len(ad_lines), source, name, rename_day, active_days))
    return ad_lines


def generate_report(rng, ad_lines, platform_by_source, has_account_column):
    """Return a random report of one account, its import options, and its (ad line, day) pairs."""
    source = rng.choice(["first", "second"])
    first_day = rng.randrange(DAY_COUNT - 4)
    days = range(first_day, min(first_day + rng.randint(4, 16), DAY_COUNT))
    export_day = rng.randint(days[-1], DAY_COUNT - 1)
    has_id_column = rng.random() < 0.5
    convert_case = rng.choice([str, str, str.upper])
    header = [*HEADER_BY_PLATFORM[platform_by_source[source]], "Account"]
    column_indices = [0, 1, 3, 4] + [2] * has_id_column + [5] * has_account_column
    ad_line_days = [
        (ad_line, day)
        for ad_line in ad_lines
        for day in days
        if ad_line.source == source and day in ad_line.active_days
    ]
    rows = [
        [
            format_day(day),
            convert_case(ad_line.get_name_on(export_day)),
            700 + ad_line.seed,
            *generate_metrics(ad_line.seed, day),
            source,
        ]
        for ad_line, day in rng.sample(ad_line_days, len(ad_line_days))
    ]
    report = "\n".join(
        ",".join(str(row[index]) for index in column_indices) for row in [header, *rows]
    )
    is_account_identifiable = has_account_column or len(set(platform_by_source.values())) == 2
    return report, {} if is_account_identifiable else {"source": source}, ad_line_days


@pytest.fixture
def api(module_api, database_url):
    return module_api


def fetch_stored_rows(api):
    """Return every observation as (date, spend, reward, campaign id, ad line id), sorted."""
    return sorted(
        (row["date"], row["spend"], row["reward"], campaign["id"], row["ad_line_id"])
        for campaign in assert_success(api.get("/v1/campaigns"))["items"]
        for row in api.list_observations(campaign["id"])
    )


@pytest.mark.parametrize("seed", range(60))
def test_stored_observations_match_ground_truth_after_each_import(api, seed):
    rng = random.Random(seed)
    ad_lines = generate_ad_lines(rng)
    platform_by_source = {"first": "google", "second": rng.choice(list(HEADER_BY_PLATFORM))}
    has_account_column = rng.random() < 0.3
    campaign_option = rng.choice([{}, {"campaign": "shop"}])
    imported_rows = {}  # (date, spend, reward) -> (true ad line, day)
    may_have_missed_rename = False
    for _ in range(8):
        report, options, ad_line_days = generate_report(
            rng, ad_lines, platform_by_source, has_account_column
        )
        if not ad_line_days:
            continue
        rows_before = fetch_stored_rows(api)
        response = api.upload_report(report, **options, **campaign_option)
        if not response.is_success:
            # The only valid cause is an earlier rename with no id and no overlapping day.
            detail = assert_problem(response)
            assert may_have_missed_rename, detail
            assert "would count twice" in detail
            assert fetch_stored_rows(api) == rows_before
            continue
        for target in {ad_line for ad_line, _ in ad_line_days if ad_line.rename_day < DAY_COUNT}:
            stored_days = {day for ad_line, day in imported_rows.values() if ad_line == target}
            report_days = {day for ad_line, day in ad_line_days if ad_line == target}
            may_have_missed_rename |= bool(stored_days) and stored_days.isdisjoint(report_days)
        imported_rows |= {
            (format_day(day), *generate_metrics(ad_line.seed, day)): (ad_line, day)
            for ad_line, day in ad_line_days
        }

        stored_rows = fetch_stored_rows(api)
        assert [row[:3] for row in stored_rows] == sorted(imported_rows)
        # Each match is a pair: ((campaign id, ad line id), true ad line).
        matches = {(row[3:], imported_rows[row[:3]][0]) for row in stored_rows}
        stored_count = len({stored_ids for stored_ids, _ in matches})
        true_count = len({ad_line for _, ad_line in matches})
        assert len(matches) == stored_count, "two true ad lines were merged into one"
        assert may_have_missed_rename or len(matches) == true_count, "an ad line was duplicated"
