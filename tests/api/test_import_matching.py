"""Matching of a report's ad lines to those of earlier imports, without double counting."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.import_support import (
    AD_LINES,
    DISJOINT_DAYS,
    FIRST_DAYS,
    GOOGLE_HEADER,
    GOOGLE_ID_HEADER,
    META_HEADER,
    MICROSOFT_HEADER,
    OTHER_ACCOUNT_AD_LINES,
    OVERLAPPING_DAYS,
    assert_import_rejected,
    fetch_ad_lines_by_id,
    fetch_stored_spend,
    import_report,
    sum_spend,
)
from tests.ingest.report_files import generate_metrics, make_export
from tests.support import assert_success

GOOGLE_ACCOUNT_HEADER = "Day,Account,Campaign,Cost,Clicks"
GOOGLE_AD_GROUP_HEADER = "Day,Campaign,Ad group,Cost,Clicks"
GENERIC_HEADER = "date,campaign,ad_line,spend,clicks"
AD_GROUPS = {"Kites,Exact": 1, "Kites,Broad": 2, "Mugs,Exact": 3, "Mugs,Broad": 4}

# The stored spend of AD_LINES once each of days 0 to 14 is stored exactly once.
EXPECTED_SPEND = {
    ("account", "Kites"): sum_spend(1, range(15)),
    ("account", "Mugs"): sum_spend(2, range(15)),
}

UNCONFIRMED_MATCH_MESSAGE = "does not show that it is the same ad line or account"
OTHER_LEVEL_MESSAGE = "is stored at another level"


@pytest.fixture
def api(module_api, database_url):
    return module_api


def convert_to_legacy_data(sql):
    """Make the stored data look as if a version that stored no origins had imported it."""
    sql("UPDATE ad_lines SET origin = NULL, attributes = '{}'")
    sql("UPDATE campaigns SET budget_from_import = false")


@pytest.mark.parametrize("campaign_option", [{}, {"campaign": "shop"}])
@pytest.mark.parametrize(
    ("first_account", "second_account"),
    [
        ((GOOGLE_HEADER, "", {"source": "a"}), (GOOGLE_HEADER, "", {"source": "b"})),
        ((GOOGLE_HEADER, "", {}), (GOOGLE_HEADER, "", {"source": "b"})),
        ((GOOGLE_ACCOUNT_HEADER, "a,", {}), (GOOGLE_ACCOUNT_HEADER, "b,", {})),
        ((GOOGLE_HEADER, "", {}), (GOOGLE_ACCOUNT_HEADER, "b,", {})),
        ((GOOGLE_HEADER, "", {}), (MICROSOFT_HEADER, "", {})),
        ((META_HEADER, "Spring,", {"source": "a"}), (META_HEADER, "Spring,", {"source": "b"})),
        ((GENERIC_HEADER, "Spring,", {}), (GENERIC_HEADER, "Spring,", {"source": "b"})),
    ],
)
def test_same_names_in_another_account_are_distinct_ad_lines(
    api, first_account, second_account, campaign_option
):
    accounts = ((first_account, AD_LINES), (second_account, OTHER_ACCOUNT_AD_LINES))
    for _ in range(2):
        for (header, prefix, options), ad_lines in accounts:
            prefixed_ad_lines = {prefix + name: seed for name, seed in ad_lines.items()}
            report = make_export(header, prefixed_ad_lines, FIRST_DAYS)
            import_report(api, report, **options, **campaign_option)
    stored_spend = fetch_stored_spend(api)
    assert sorted(stored_spend.values()) == [sum_spend(seed, FIRST_DAYS) for seed in (1, 2, 11, 12)]
    expected_campaign_count = 1 if campaign_option or first_account[0] == GENERIC_HEADER else 2
    assert len({campaign_id for campaign_id, _ in stored_spend}) == expected_campaign_count


def test_campaign_in_generic_report_can_span_accounts(api):
    header = "date,campaign,account,ad_line,spend,clicks"
    ad_lines = {"c,a,Kites": 1, "c,b,Kites": 2, "d,a,Mugs": 3}
    import_report(api, make_export(header, ad_lines, FIRST_DAYS))
    assert list(fetch_stored_spend(api)) == [("c", "Kites (a)"), ("c", "Kites (b)"), ("d", "Mugs")]


def test_two_accounts_in_one_report_get_separate_ad_lines(api):
    report = make_export(GOOGLE_ACCOUNT_HEADER, {"a,Kites": 1, "b,Kites": 2}, FIRST_DAYS)
    import_report(api, report, campaign="shop")
    ad_lines = fetch_ad_lines_by_id(api, "shop")
    assert {ad_line_id: ad_line["attributes"] for ad_line_id, ad_line in ad_lines.items()} == {
        "Kites (a)": {"platform": "google", "account": "a"},
        "Kites (b)": {"platform": "google", "account": "b"},
    }


def test_ambiguous_account_is_matched_by_observations_or_rejected(api):
    for source, ad_lines in (("a", AD_LINES), ("b", OTHER_ACCOUNT_AD_LINES)):
        report = make_export(GOOGLE_HEADER, ad_lines, FIRST_DAYS)
        import_report(api, report, campaign="shop", source=source)

    disjoint_report = make_export(GOOGLE_HEADER, OTHER_ACCOUNT_AD_LINES, DISJOINT_DAYS)
    detail = assert_import_rejected(api, disjoint_report, campaign="shop")
    assert "the match is ambiguous" in detail
    assert "source" in detail

    overlapping_report = make_export(GOOGLE_HEADER, OTHER_ACCOUNT_AD_LINES, OVERLAPPING_DAYS)
    import_report(api, overlapping_report, campaign="shop")
    assert fetch_stored_spend(api)["shop", "Kites (b)"] == sum_spend(11, range(15))


def test_unnamed_account_does_not_overwrite_named_account(api):
    report = make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS)
    import_report(api, report, campaign="shop", source="a")
    for spend_scale, cause in ((0.1, "lower the spend"), (10, UNCONFIRMED_MATCH_MESSAGE)):
        report = make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS, spend_scale=spend_scale)
        detail = assert_import_rejected(api, report, campaign="shop")
        assert cause in detail
        assert "source" in detail


def test_first_source_label_requires_overlap_with_stored_days(api):
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS))
    disjoint_report = make_export(GOOGLE_HEADER, AD_LINES, DISJOINT_DAYS)
    detail = assert_import_rejected(api, disjoint_report, source="a")
    assert "no days overlap. Include some days that are stored already" in detail
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, OVERLAPPING_DAYS), source="a")
    assert fetch_stored_spend(api) == EXPECTED_SPEND
    assert fetch_ad_lines_by_id(api)["Kites"]["attributes"]["account"] == "a"


@pytest.mark.parametrize("days", [OVERLAPPING_DAYS, DISJOINT_DAYS])
@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize(
    ("header", "ad_lines"),
    [
        (GOOGLE_ID_HEADER, {"Kites,71": 1, "Mugs,72": 2}),
        (GOOGLE_HEADER, {"KITES": 1, "mugs": 2}),
        (GOOGLE_ACCOUNT_HEADER, {"Acme,Kites": 1, "Acme,Mugs": 2}),
        ("date,ad_line,spend,clicks", AD_LINES),
    ],
)
def test_ad_lines_match_despite_different_columns_or_letter_case(
    api, sql, *, header, ad_lines, days, is_legacy
):
    first_report = make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS)
    import_report(api, first_report)
    if is_legacy:
        convert_to_legacy_data(sql)
    assert import_report(api, make_export(header, ad_lines, days))["plan"]["matched"] == 2
    import_report(api, first_report)
    assert fetch_stored_spend(api) == EXPECTED_SPEND


@pytest.mark.parametrize("order", [1, -1])
def test_campaign_matches_with_and_without_id_columns(api, order):
    id_header = "Day,Campaign ID,Campaign name,Ad set ID,Ad set name,Amount spent,Link clicks"
    layouts = [(id_header, {"9,Spring,71,Kites": 1}), (META_HEADER, {"SPRING,Kites": 1})][::order]
    for (header, ad_lines), days in zip(layouts, (FIRST_DAYS, DISJOINT_DAYS), strict=True):
        import_report(api, make_export(header, ad_lines, days))
    import_report(api, make_export(id_header, {"9,Summer,71,Sails": 1}, [15]))
    [campaign] = assert_success(api.get("/v1/campaigns"))["items"]
    assert [ad_line["name"] for ad_line in campaign["ad_lines"]] == ["Sails"]
    assert list(fetch_stored_spend(api).values()) == [sum_spend(1, range(16))]


def test_same_name_with_different_ids_creates_two_ad_lines(api):
    import_report(api, make_export(GOOGLE_ID_HEADER, {"Kites,71": 1}, FIRST_DAYS))
    import_report(api, make_export(GOOGLE_ID_HEADER, {"Kites,72": 2}, DISJOINT_DAYS))
    assert fetch_stored_spend(api) == {
        ("account", "71"): sum_spend(1, FIRST_DAYS),
        ("account", "72"): sum_spend(2, DISJOINT_DAYS),
    }


@pytest.mark.parametrize("is_legacy", [False, True])
def test_rename_is_detected_from_observations_and_shown_by_dry_run(api, sql, is_legacy):
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS))
    if is_legacy:
        convert_to_legacy_data(sql)
    # The report renames Kites to Sails, adds Lamps, and restates day 9 of Mugs.
    spend, clicks = generate_metrics(2, 9)
    report = make_export(GOOGLE_HEADER, {"Sails": 1, "Mugs": 2, "Lamps": 3}, OVERLAPPING_DAYS)
    report = report.replace(f"Mugs,{spend:.2f},{clicks}", f"Mugs,{spend + 1.5:.2f},{clicks + 2}")

    dry_run_summary = import_report(api, report, dry_run=True)
    assert fetch_ad_lines_by_id(api)["Kites"]["name"] == "Kites"
    assert import_report(api, report) == dry_run_summary | {"dry_run": False}
    ad_line_plans = dry_run_summary["plan"].pop("ad_lines")
    assert dry_run_summary["plan"] == {
        "created": 1, "matched": 2, "renamed": 1, "restated": 1, "spend_change": 1.5,
        "reward_change": 2,
    }  # fmt: skip
    fields = ("ad_line_id", "action", "matched_by", "former_name", "spend_change")
    assert [tuple(map(plan.get, fields)) for plan in ad_line_plans] == [
        ("Kites", "renamed", "results", "Kites", 0),
        ("Mugs", "matched", "name", None, 1.5),
        ("Lamps", "created", None, None, 0),
    ]

    # An older report with the former name matches, and does not revert the rename.
    import_report(api, make_export(GOOGLE_HEADER, {"Kites": 1}, range(3)))
    ad_line = fetch_ad_lines_by_id(api)["Kites"]
    assert (ad_line["name"], ad_line["origin"]["names"]) == ("Sails", ["Kites", "Sails"])
    assert fetch_stored_spend(api)["account", "Kites"] == sum_spend(1, range(15))


def test_new_ad_line_can_reuse_former_name_of_renamed_ad_line(api):
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS))
    renamed_report = make_export(GOOGLE_HEADER, {"Old kites": 1, "Mugs": 2}, OVERLAPPING_DAYS)
    new_rows = make_export(GOOGLE_HEADER, {"Kites": 3}, DISJOINT_DAYS).removeprefix(GOOGLE_HEADER)
    import_report(api, renamed_report + new_rows)
    import_report(api, make_export(GOOGLE_HEADER, {"Kites": 3}, [15]))
    new_spend = {("account", "Kites (2)"): sum_spend(3, range(10, 16))}
    assert fetch_stored_spend(api) == EXPECTED_SPEND | new_spend


def test_two_ad_lines_can_swap_names(api):
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS))
    swapped_report = make_export(GOOGLE_HEADER, {"Kites": 2, "Mugs": 1}, OVERLAPPING_DAYS)
    assert import_report(api, swapped_report)["plan"]["renamed"] == 2
    assert fetch_stored_spend(api) == EXPECTED_SPEND


def test_platform_rename_keeps_user_defined_name(api):
    import_report(api, make_export(GOOGLE_ID_HEADER, {"Kites,71": 1}, FIRST_DAYS))
    assert_success(api.patch("/v1/campaigns/account/ad-lines/71", json={"name": "Ours"}))
    import_report(api, make_export(GOOGLE_ID_HEADER, {"Sails,71": 1}, DISJOINT_DAYS))
    assert fetch_ad_lines_by_id(api)["71"]["name"] == "Ours"


def test_undetected_ad_line_rename_is_not_double_counted_later(api):
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS))
    import_report(api, make_export(GOOGLE_HEADER, {"Sails": 1, "Mugs": 2}, DISJOINT_DAYS))
    full_report = make_export(GOOGLE_HEADER, {"Sails": 1, "Mugs": 2}, range(20))
    assert "delete 'Kites'" in assert_import_rejected(api, full_report)
    assert_success(api.delete("/v1/campaigns/account/ad-lines/Kites"))
    import_report(api, full_report)
    assert fetch_stored_spend(api)["account", "Sails"] == sum_spend(1, range(20))


@pytest.mark.parametrize("campaign_option", [{}, {"campaign": "shop"}])
def test_renamed_parent_keeps_its_ad_lines(api, campaign_option):
    for ad_lines, days in (
        ({"Spring,Kites": 1, "Spring,Mugs": 2}, FIRST_DAYS),
        ({"Summer,Kites": 1}, OVERLAPPING_DAYS),
        ({"Summer,Mugs": 2}, DISJOINT_DAYS),
    ):
        import_report(api, make_export(META_HEADER, ad_lines, days), **campaign_option)
    assert list(fetch_stored_spend(api).values()) == list(EXPECTED_SPEND.values())


@pytest.mark.parametrize(("header", "prefix"), [(GOOGLE_HEADER, ""), (META_HEADER, "Spring,")])
def test_ad_lines_stay_in_campaign_when_campaign_option_is_omitted(api, header, prefix):
    ad_lines = {prefix + name: seed for name, seed in AD_LINES.items()}
    import_report(api, make_export(header, ad_lines, FIRST_DAYS), campaign="shop")
    summary = import_report(api, make_export(header, ad_lines, OVERLAPPING_DAYS))
    assert "stay there" in summary["notes"][0]
    assert fetch_stored_spend(api) == {
        ("shop", ad_line_id): spend for (_, ad_line_id), spend in EXPECTED_SPEND.items()
    }


@pytest.mark.parametrize("campaign_option", [{}, {"campaign": "shop"}])
def test_renamed_account_is_matched_by_observations(api, campaign_option):
    for account, days in (("Acme", FIRST_DAYS), ("Acme Inc", OVERLAPPING_DAYS), ("Acme Inc", [14])):
        ad_lines = {f"{account},{name}": seed for name, seed in AD_LINES.items()}
        import_report(api, make_export(GOOGLE_ACCOUNT_HEADER, ad_lines, days), **campaign_option)
    assert list(fetch_stored_spend(api).values()) == list(EXPECTED_SPEND.values())


@pytest.mark.parametrize(
    ("platform_ids", "days"),
    [(("111111", "222222"), DISJOINT_DAYS), (("1", "2"), OVERLAPPING_DAYS)],
)
def test_ad_line_moved_to_another_parent_is_not_duplicated(api, platform_ids, days):
    header = "Date,Portfolio name,Campaign ID,Campaign Name,Spend,Clicks"
    kites_id, mugs_id = platform_ids
    other_ad_lines = {f"Toys,{mugs_id},Mugs": 2, "Gifts,3,Lamps": 3}
    for portfolio, report_days in (("Toys", FIRST_DAYS), ("Gifts", days), ("Gifts", [15])):
        ad_lines = {f"{portfolio},{kites_id},Kites": 1} | other_ad_lines
        import_report(api, make_export(header, ad_lines, report_days))
    assert list(fetch_stored_spend(api)) == [("Gifts", "3"), ("Toys", kites_id), ("Toys", mugs_id)]
    assert assert_success(api.get("/v1/campaigns/Toys"))["name"] == "Toys"


@pytest.mark.parametrize(
    ("source_option", "days"), [({}, OVERLAPPING_DAYS), ({"source": "a"}, DISJOINT_DAYS)]
)
def test_account_split_across_two_campaigns_updates_both(api, source_option, days):
    for name, seed in AD_LINES.items():
        report = make_export(GOOGLE_HEADER, {name: seed}, FIRST_DAYS)
        import_report(api, report, campaign=name.lower(), **source_option)
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, days), **source_option)
    assert fetch_stored_spend(api) == {
        (ad_line_id.lower(), ad_line_id): spend for (_, ad_line_id), spend in EXPECTED_SPEND.items()
    }


def test_undetected_parent_rename_is_not_double_counted_later(api):
    for parent, days in (("Spring", FIRST_DAYS), ("Summer", DISJOINT_DAYS)):
        import_report(api, make_export(META_HEADER, {f"{parent},Kites": 1}, days))
    report = make_export(META_HEADER, {"Summer,Kites": 1}, OVERLAPPING_DAYS)
    assert "campaign 'Spring' already has" in assert_import_rejected(api, report)


def test_ad_line_added_to_portfolio_is_not_duplicated(api):
    header = "Date,Portfolio name,Campaign Name,Spend,Clicks"
    for portfolio, days in (("Not grouped", FIRST_DAYS), ("Toys", OVERLAPPING_DAYS)):
        import_report(api, make_export(header, {f"{portfolio},Kites": 1, "Toys,Mugs": 2}, days))
    assert list(fetch_stored_spend(api)) == [("Toys", "Mugs"), ("account", "Kites")]


def test_unnamed_account_does_not_overwrite_only_shared_name(api):
    import_report(api, make_export(GOOGLE_HEADER, {"Brand": 1, "Kites": 2}, FIRST_DAYS))
    report = make_export(GOOGLE_HEADER, {"Brand": 3, "Teeth": 4}, OVERLAPPING_DAYS)
    detail = assert_import_rejected(api, report)
    assert UNCONFIRMED_MATCH_MESSAGE in detail
    assert "source" in detail


def test_sum_of_same_name_ad_lines_does_not_overwrite_either(api):
    ad_lines = {"Spring,Broad": 1, "Summer,Broad": 2, "Summer,Old": 3}
    import_report(api, make_export(META_HEADER, ad_lines, FIRST_DAYS))
    header_without_parent = META_HEADER.replace("Campaign name,", "")
    report = make_export(header_without_parent, {"Broad": (1, 2), "Old": 3}, OVERLAPPING_DAYS)
    assert "change the spend of 'Broad'" in assert_import_rejected(api, report)


def test_campaign_option_overrides_match_and_notes_duplicates(api):
    report = make_export(META_HEADER, {"Spring,Kites": 1}, FIRST_DAYS)
    import_report(api, report)
    assert "also stored in 'Spring'" in import_report(api, report, campaign="shop")["notes"][-1]


def test_mistyped_campaign_option_notes_duplicates_without_platform_ids(api):
    report = make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS)
    import_report(api, report, campaign="shop")
    assert "also stored in 'shop'" in import_report(api, report, campaign="shpo")["notes"][-1]


@pytest.mark.parametrize("days", [OVERLAPPING_DAYS, DISJOINT_DAYS])
def test_campaign_joining_shared_budget_is_not_double_counted(api, days):
    header = "Day,Campaign,Budget name,Cost,Clicks"
    import_report(api, make_export(header, {"Kites,Pool": 1, "Mugs,--": 2}, FIRST_DAYS))
    report = make_export(header, {"Kites,Pool": 1, "Mugs,Pool": 2}, days)
    assert "delete 'Mugs'" in assert_import_rejected(api, report)


def test_campaign_leaving_shared_budget_is_not_double_counted(api):
    header = "Day,Campaign,Budget name,Cost,Clicks"
    import_report(api, make_export(header, {"Kites,Pool": 30, "Mugs,Pool": 1}, FIRST_DAYS))
    report = make_export(header, {"Kites,Pool": 30, "Mugs,--": 1}, OVERLAPPING_DAYS)
    assert "delete 'Pool'" in assert_import_rejected(api, report)


def test_another_platform_does_not_overwrite_legacy_ad_lines(api, sql):
    import_report(api, make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS), campaign="shop")
    convert_to_legacy_data(sql)
    report = make_export(MICROSOFT_HEADER, {"Kites": 3, "Mugs": 4}, FIRST_DAYS)
    detail = assert_import_rejected(api, report, campaign="shop")
    assert UNCONFIRMED_MATCH_MESSAGE in detail
    assert "source" in detail
    assert import_report(api, report, campaign="shop", source="bing")["new_ad_lines"] == 2


def test_generic_campaigns_with_equal_observations_are_not_merged(api):
    for campaign_id in "ab":
        import_report(api, make_export(GENERIC_HEADER, {f"{campaign_id},Kites": 1}, FIRST_DAYS))
    assert list(fetch_stored_spend(api)) == [("a", "Kites"), ("b", "Kites")]


@pytest.mark.parametrize("days", [OVERLAPPING_DAYS, DISJOINT_DAYS])
@pytest.mark.parametrize("campaign_option", [{}, {"campaign": "shop"}, {"campaign": "Kites"}])
@pytest.mark.parametrize("is_legacy", [False, True])
def test_stored_ad_groups_are_not_reimported_as_campaigns(
    api, sql, days, campaign_option, is_legacy
):
    first_report = make_export(GOOGLE_AD_GROUP_HEADER, AD_GROUPS, FIRST_DAYS)
    import_report(api, first_report, ad_line_column="Ad group")
    if is_legacy:
        convert_to_legacy_data(sql)
    ad_group_report = make_export(GOOGLE_AD_GROUP_HEADER, AD_GROUPS, days)
    campaign_report = make_export(GOOGLE_HEADER, {"Kites": (1, 2), "Mugs": (3, 4)}, days)
    for report in (ad_group_report, campaign_report):
        detail = assert_import_rejected(api, report, **campaign_option, replace=True)
        assert OTHER_LEVEL_MESSAGE in detail
        assert "ad_line_column" in detail
    assert import_report(api, ad_group_report, ad_line_column="Ad group")["plan"]["matched"] == 4


@pytest.mark.parametrize("days", [OVERLAPPING_DAYS, DISJOINT_DAYS])
@pytest.mark.parametrize("campaign_option", [{}, {"campaign": "shop"}])
@pytest.mark.parametrize("levels", [("Campaign", "Ad group"), ("Ad group", "Campaign")])
def test_level_change_is_rejected_in_both_directions(api, days, campaign_option, levels):
    stored_level, new_level = levels
    first_report = make_export(GOOGLE_AD_GROUP_HEADER, AD_GROUPS, FIRST_DAYS)
    import_report(api, first_report, ad_line_column=stored_level, **campaign_option)
    report = make_export(GOOGLE_AD_GROUP_HEADER, AD_GROUPS, days)
    detail = assert_import_rejected(api, report, ad_line_column=new_level, **campaign_option)
    assert OTHER_LEVEL_MESSAGE in detail
    assert "ad_line_column" in detail


def test_level_change_is_detected_from_sums_when_names_differ(api):
    import_report(api, make_export(GENERIC_HEADER, {"c,a": (1, 2), "c,b": (3, 4)}, FIRST_DAYS))
    child_ad_lines = {"c,w": 1, "c,x": 2, "c,y": 3, "c,z": 4}
    report = make_export(GENERIC_HEADER, child_ad_lines, OVERLAPPING_DAYS)
    detail = assert_import_rejected(api, report)
    assert OTHER_LEVEL_MESSAGE in detail
    assert "ad_line_column" in detail


def test_same_name_on_another_platform_is_not_level_change(api):
    import_report(api, make_export(META_HEADER, {"Kites,Young": 5, "Kites,Old": 6}, FIRST_DAYS))
    assert import_report(api, make_export(GOOGLE_HEADER, AD_LINES, FIRST_DAYS))["new_ad_lines"] == 2


def test_concurrent_imports_store_each_ad_line_once(api):
    reports = [
        make_export(GOOGLE_HEADER, AD_LINES, range(15)),
        make_export(GOOGLE_ID_HEADER, {"Kites,7": 1, "Mugs,8": 2}, range(15)),
    ]
    with ThreadPoolExecutor(4) as executor:
        for response in executor.map(api.upload_report, reports * 2):
            assert_success(response)
    assert list(fetch_stored_spend(api).values()) == list(EXPECTED_SPEND.values())
