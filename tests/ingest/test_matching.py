"""Edge cases of matching a report to stored ad lines, without a database."""

from dataclasses import replace
from decimal import Decimal

import pytest

from app.domain.errors import InvalidInputError
from app.domain.goals import CampaignOverrides
from app.ingest.matching.candidates import StoredSnapshot
from app.ingest.matching.in_memory_import import InMemoryImport, apply_import_plan
from app.ingest.matching.planner import plan_import
from app.ingest.options import ReadOptions
from app.services.offline.datasets import InputFile, read_dataset
from app.services.offline.recommendation import Recommender
from tests.ingest.report_files import make_export, parse_report
from tests.support import format_day

GOOGLE_HEADER = "Day,Campaign,Cost,Clicks"
ID_HEADER = "Day,Campaign,Campaign ID,Cost,Clicks"
ACCOUNT_HEADER = "Day,Account,Campaign,Cost,Clicks"
STATUS_HEADER = "Day,Campaign,Campaign status,Cost,Clicks"
META_HEADER = "Day,Campaign name,Ad set name,Amount spent,Link clicks"
INITIAL_DAYS, OVERLAPPING_DAYS, DISJOINT_DAYS = range(10), range(5, 15), range(10, 15)
CONSTANT_METRICS = [(100, 50)] * 3


class InMemoryImporter(InMemoryImport):
    def plan_import(self, text, **options):
        snapshot = StoredSnapshot(list(self.campaign_by_id.values()), self.observations)
        return plan_import(parse_report(text, **options), snapshot, ReadOptions(**options))

    def import_report(self, text, **options):
        """Import `text`, and return the stored id that each of its ad lines matched, or None."""
        plan = self.plan_import(text, **options)
        apply_import_plan(self, plan)
        ad_line_plans = [
            ad_line_plan
            for campaign_plan in plan.campaign_plans
            for ad_line_plan in campaign_plan.ad_line_plans
        ]
        ad_line_plans.sort(key=lambda ad_line_plan: ad_line_plan.report_ad_line.key)
        return [ad_line_plan.before and ad_line_plan.before.id for ad_line_plan in ad_line_plans]

    def update_ad_lines(self, **changes):
        for campaign in self.campaign_by_id.values():
            ad_lines = tuple(replace(ad_line, **changes) for ad_line in campaign.ad_lines)
            self.campaign_by_id[campaign.id] = replace(campaign, ad_lines=ad_lines)

    @property
    def daily_budget(self):
        [campaign] = self.campaign_by_id.values()
        return campaign.daily_budget


@pytest.fixture
def importer():
    return InMemoryImporter()


def format_rows(cells, *daily_metrics):
    """Return one ad line's CSV rows, for `(spend, reward)` pairs on consecutive days from day 0."""
    return "".join(
        f"\n{format_day(day_index)},{cells},{spend},{reward}"
        for day_index, (spend, reward) in enumerate(daily_metrics)
    )


def compute_campaign_recommendation(text, **options):
    inputs = read_dataset([InputFile("report", text.encode())], ReadOptions(**options))
    [campaign] = Recommender(inputs, CampaignOverrides()).compute_recommendation().campaigns
    return campaign


@pytest.mark.parametrize(
    ("stored_metrics", "report_metrics", "is_rename"),
    [
        ([(37.07, 4)], [(37.07, 9)], True),
        ([(50, 4)], [(50, 4)], True),
        ([(50, 4)] * 3, [(50, 9)] * 3, False),
        ([(125, 50)], [(125, 3)], False),
        ([(100, 50)] * 3, [(102, 52)] * 3, False),
        ([(50, 4), (60, 4)], [(50, 9), (60, 9)], True),
        ([(37.07, 40), (41.5, 50), (29.9, 30)], [(36.9, 40), (41.2, 49), (29.5, 30)], True),
        ([(37.07, 40), (41.5, 50), (29.9, 30)], [(36.9, 20), (41.2, 29), (29.5, 10)], False),
    ],
)
def test_rename_requires_distinctive_matching_metrics(
    importer, stored_metrics, report_metrics, is_rename
):
    importer.import_report(GOOGLE_HEADER + format_rows("Kites", *stored_metrics))
    matched_ids = importer.import_report(GOOGLE_HEADER + format_rows("Sails", *report_metrics))
    assert matched_ids == ["Kites" if is_rename else None]


def test_one_matching_day_among_many_ad_lines_is_not_rename(importer):
    """Seed 7 is in both reports, but one of 64 pairs can agree on one day by coincidence."""
    old_seeds = {f"old {seed}": seed for seed in range(8)}
    new_seeds = {f"new {seed}": seed for seed in range(7, 15)}
    importer.import_report(make_export(GOOGLE_HEADER, old_seeds, [0]))
    assert importer.import_report(make_export(GOOGLE_HEADER, new_seeds, [0])) == [None] * 8


def test_rename_detection_ignores_provisional_days(importer):
    importer.import_report(GOOGLE_HEADER + format_rows("Kites", (37.07, 4), (2.5, 0), (1.5, 0)))
    importer.observations.is_provisional[1:] = True
    text = GOOGLE_HEADER + format_rows("Sails", (37.07, 4), (40, 5), (41, 5))
    assert importer.import_report(text) == ["Kites"]


def test_name_without_id_matches_active_ad_line(importer):
    stopped_rows = make_export(ID_HEADER, {"Kites,1": 1}, range(2)).removeprefix(ID_HEADER)
    importer.import_report(make_export(ID_HEADER, {"Kites,2": 2}, range(2, 12)) + stopped_rows)
    assert importer.import_report(make_export(GOOGLE_HEADER, {"Kites": 2}, [12])) == ["2"]


def test_same_name_under_different_parent_is_new_ad_line(importer):
    spring = make_export(META_HEADER, {"Spring,Broad": 1}, INITIAL_DAYS)
    summer = make_export(META_HEADER, {"Summer,Broad": 2}, DISJOINT_DAYS)
    importer.import_report(spring, campaign="shop")
    assert importer.import_report(summer, campaign="shop") == [None]


def test_campaign_does_not_match_its_ad_group_of_same_name(importer):
    header = "Day,Campaign,Ad group,Cost,Clicks"
    by_ad_group = make_export(header, {"Kites,Kites": 1, "Kites,Broad": 2}, INITIAL_DAYS)
    by_campaign = make_export(GOOGLE_HEADER, {"Kites": (1, 2)}, DISJOINT_DAYS)
    importer.import_report(by_ad_group, campaign="shop", ad_line_column="Ad group")
    with pytest.raises(InvalidInputError, match="stored at another level.*ad_line_column"):
        importer.import_report(by_campaign, campaign="shop")


def test_parent_with_different_id_is_new_campaign(importer):
    header = META_HEADER.replace("Day,", "Day,Campaign ID,")
    importer.import_report(make_export(header, {"1,Spring,Broad": 1}, INITIAL_DAYS))
    importer.import_report(make_export(header, {"2,Spring,Young": 2}, DISJOINT_DAYS))
    assert list(importer.campaign_by_id) == ["1", "2"]


def test_account_id_matches_with_or_without_prefix(importer):
    header = META_HEADER.replace("Day,", "Day,Account ID,")
    importer.import_report(make_export(header, {"act_123,Spring,Broad": 1}, INITIAL_DAYS))
    text = make_export(header, {"123,Spring,Broad": 1}, DISJOINT_DAYS)
    assert importer.import_report(text) == ["Broad"]


def test_named_account_with_mostly_new_ad_lines_is_new_account(importer):
    importer.import_report(make_export(GOOGLE_HEADER, {"Brand": 1, "Kites": 2}, INITIAL_DAYS))
    text = make_export(ACCOUNT_HEADER, {"b,Brand": 3, "b,Teeth": 4, "b,Gums": 5}, DISJOINT_DAYS)
    assert importer.import_report(text) == [None] * 3


def test_one_similar_row_of_two_does_not_merge_accounts(importer):
    first_text = GOOGLE_HEADER + format_rows("a", (96.72, 124)) + format_rows("b", (53.25, 65))
    second_text = GOOGLE_HEADER + format_rows("a", (139.5, 170)) + format_rows("b", (52.07, 52))
    importer.import_report(first_text)
    assert importer.import_report(second_text, source="second") == [None, None]


def test_same_id_in_other_account_with_other_metrics_is_new_ad_line(importer):
    header = "Day,Account,Campaign,Campaign ID,Cost,Clicks"
    importer.import_report(make_export(header, {"a,Kites,1234567": 1}, INITIAL_DAYS))
    text = make_export(header, {"b,Kites,1234567": 5}, OVERLAPPING_DAYS)
    assert importer.import_report(text) == [None]


@pytest.mark.parametrize(
    ("first_text", "second_text", "source"),
    [
        (
            ACCOUNT_HEADER + format_rows("One,a", *CONSTANT_METRICS),
            ACCOUNT_HEADER + format_rows("Two,a", *CONSTANT_METRICS),
            None,
        ),
        (
            META_HEADER + format_rows("Shoes,a", *CONSTANT_METRICS, (30, 9)),
            META_HEADER + format_rows("Hats,a", *CONSTANT_METRICS, (30, 9)),
            None,
        ),
        (
            META_HEADER + format_rows("Shoes,a", *CONSTANT_METRICS),
            META_HEADER + format_rows("Hats,a", *CONSTANT_METRICS),
            None,
        ),
        (
            ID_HEADER + format_rows("a,1234567", *CONSTANT_METRICS),
            ID_HEADER + format_rows("b,1234568", *CONSTANT_METRICS),
            None,
        ),
        (
            GOOGLE_HEADER + format_rows("a", *CONSTANT_METRICS),
            GOOGLE_HEADER + format_rows("b", *CONSTANT_METRICS),
            "second",
        ),
        (
            GOOGLE_HEADER + format_rows("a", *CONSTANT_METRICS),
            GOOGLE_HEADER + format_rows("a", *[(101, 90)] * 3),
            "second",
        ),
        (
            "date,ad_line,spend,clicks" + format_rows("a", *CONSTANT_METRICS),
            META_HEADER + format_rows("Hats,b", *CONSTANT_METRICS),
            None,
        ),
        (
            GOOGLE_HEADER
            + format_rows("a", *CONSTANT_METRICS)
            + format_rows("b", *CONSTANT_METRICS),
            GOOGLE_HEADER + format_rows("c", *[(200, 100)] * 3),
            None,
        ),
    ],
    ids=[
        "other_account",
        "other_parent_with_partial_day",
        "other_parent",
        "other_id",
        "other_source_and_name",
        "other_source_with_similar_spend",
        "other_platform",
        "sum_of_stored_ad_lines",
    ],
)
@pytest.mark.parametrize("campaign", [None, "shop"])
def test_equal_constant_spend_does_not_merge_ad_lines(
    importer, first_text, second_text, source, campaign
):
    importer.import_report(first_text, campaign=campaign)
    assert importer.import_report(second_text, source=source, campaign=campaign) == [None]


def test_name_match_outranks_one_coincidentally_equal_day(importer):
    """The report's "a" spends 0.82 on day 0, exactly as the stored "b" does."""
    stored_rows = format_rows("a", (0.25, 0)) + format_rows("b", (0.82, 0))
    report_rows = (
        format_rows("a", (0.82, 0), (0.3, 0))
        + format_rows("b", (2.72, 0), (0.7, 0))
        + format_rows("c", (0, 0), (1, 0))
    )
    importer.import_report(GOOGLE_HEADER + stored_rows)
    assert importer.import_report(GOOGLE_HEADER + report_rows) == ["a", "b", None]


def test_one_matching_ad_line_does_not_imply_account_rename(importer):
    first_text = make_export(ACCOUNT_HEADER, {"One,a": 1, "One,b": 2, "One,c": 3}, INITIAL_DAYS)
    second_text = make_export(ACCOUNT_HEADER, {"Two,a": 1, "Two,b": 7, "Two,c": 8}, INITIAL_DAYS)
    importer.import_report(first_text)
    assert importer.import_report(second_text) == [None] * 3


def test_import_rejects_erasing_all_reward_even_if_small(importer):
    importer.import_report(GOOGLE_HEADER + format_rows("a", (100, 1), (100, 1)))
    with pytest.raises(InvalidInputError, match="lower the clicks"):
        importer.plan_import(GOOGLE_HEADER + format_rows("a", (100, ""), (100, "")))


def test_negligible_spend_decrease_and_refunds_are_not_data_loss(importer):
    large_text = GOOGLE_HEADER + format_rows("large", *[(500, 100)] * 3)
    importer.import_report(large_text + format_rows("small", (1, 1), (1, 1), (1, 1)))
    # The last row loses 80% of its spend, but that is under 0.2% of the campaign's daily spend.
    plan = importer.plan_import(large_text + format_rows("small", (1, 1), (1, 1), (0.2, 1)))
    assert plan.observation_diff.before.spend.tolist() == [500, 500, 500, 1, 1, 1]
    assert plan.observation_diff.after.spend.tolist() == [500, 500, 500, 1, 1, 0.2]

    options = {"objective": "revenue", "campaign": "sales", "reward_column": "Clicks"}
    importer.import_report(GOOGLE_HEADER + format_rows("a", (10, 300), (10, 200)), **options)
    for net_revenue in (-150, 0):
        text = GOOGLE_HEADER + format_rows("a", (10, 300), (10, net_revenue))
        plan = importer.plan_import(text, **options)
        assert plan.observation_diff.before.reward.tolist() == [300, 200]
        assert plan.observation_diff.after.reward.tolist() == [300, net_revenue]


def test_enabled_ad_line_without_recent_spend_stays_stopped(importer):
    text = make_export(STATUS_HEADER, {"Mugs,Enabled": 2}, range(20))
    text += format_rows("Kites,Enabled", (5, 5))
    for _ in range(2):
        importer.import_report(text)
    assert importer.campaign_by_id["account"].ad_lines_by_id["Kites"].platform_status == "stopped"


def test_daily_budget_grows_for_added_but_not_replacement_ad_lines(importer):
    importer.import_report(make_export(GOOGLE_HEADER, {"Kites": 1}, INITIAL_DAYS))
    initial_budget = importer.daily_budget
    # Mugs starts after the last day of Kites, whereas Lamps runs on the same days as Mugs.
    importer.import_report(make_export(GOOGLE_HEADER, {"Mugs": 2}, DISJOINT_DAYS))
    assert importer.daily_budget == initial_budget
    importer.import_report(make_export(GOOGLE_HEADER, {"Lamps": 3}, DISJOINT_DAYS))
    assert importer.daily_budget > initial_budget + 30


def test_daily_budget_reset_after_long_gap_covers_min_budgets(importer):
    importer.import_report(make_export(GOOGLE_HEADER, {"Winter": 20}, INITIAL_DAYS))
    importer.update_ad_lines(min_budget=Decimal(100))
    importer.import_report(make_export(GOOGLE_HEADER, {"Kites": 1}, range(100, 110)))
    assert importer.daily_budget == 100


def test_import_does_not_stop_manually_created_ad_line(importer):
    importer.import_report(make_export(GOOGLE_HEADER, {"Winter": 1}, INITIAL_DAYS))
    importer.update_ad_lines(origin=None)
    plan = importer.plan_import(make_export(GOOGLE_HEADER, {"Kites": 2}, range(100, 110)))
    [campaign_plan] = plan.campaign_plans
    assert not campaign_plan.stopped_ad_lines


def test_campaign_with_campaign_level_budget_is_one_ad_line():
    header = META_HEADER.replace("Day,", "Day,Campaign budget,")
    text = make_export(header, {"90,Kites,a": 1, "90,Kites,b": 2, "0,Mugs,c": 3}, INITIAL_DAYS)
    assert [ad_line.name for ad_line in parse_report(text).ad_lines] == ["Kites", "c"]


def test_paused_ad_line_has_zero_current_budget():
    text = make_export(STATUS_HEADER, {"Kites,Paused": 9, "Mugs,On": 1}, INITIAL_DAYS)
    kites, mugs = compute_campaign_recommendation(text).ad_lines
    assert (kites.current_budget, mugs.current_budget) == (0, mugs.previous_budget)


def test_refund_lowers_expected_reward():
    def compute_expected_reward(net_revenue):
        revenues = [100 + 7 * day_index % 30 for day_index in range(12)] + [net_revenue, 100]
        rows = format_rows("a", *((10, revenue) for revenue in revenues))
        text = "date,ad_line,spend,revenue" + rows
        return compute_campaign_recommendation(text, objective="revenue").expected_reward.mean

    assert 0 < compute_expected_reward(-500) < 0.9 * compute_expected_reward(0)
