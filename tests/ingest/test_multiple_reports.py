"""Combining several reports into one dataset, and the output of `recommend` for them."""

import json

import pytest

from app.domain.errors import InvalidInputError
from app.ingest.options import ReadOptions
from app.services.offline.datasets import InputFile, read_dataset
from tests.ingest.report_files import generate_metrics, make_export
from tests.support import assert_success, get_budgets, run_command

GOOGLE_HEADER = "Day,Campaign,Cost,Clicks"
META_HEADER = "Day,Campaign name,Ad set name,Amount spent (USD),Link clicks"
GENERIC_HEADER = "date,ad_line,spend,clicks"
SEED_BY_AD_LINE = {"Kites": 1, "Mugs": 2}


def read_combined_dataset(*texts, **options):
    """Return the dataset for `texts`, read as the files a.csv, b.csv and c.csv."""
    files = [
        InputFile(f"{stem}.csv", text.encode()) for stem, text in zip("abc", texts, strict=False)
    ]
    return read_dataset(files, ReadOptions(**options)).dataset


def get_ad_line_ids_by_campaign(dataset):
    return {campaign.id: sorted(campaign.ad_lines_by_id) for campaign in dataset.campaigns}


def test_recommend_shares_budget_across_platforms_like_service(api, tmp_path):
    meta_text = make_export(META_HEADER, {"Spring,Kites": 3, "Summer,Kites": 4}, range(14))
    google_text = make_export(GOOGLE_HEADER, SEED_BY_AD_LINE, range(14), click_scale=0.5)
    text_by_path = {tmp_path / "meta.csv": meta_text, tmp_path / "google.csv": google_text}
    for path, text in reversed(text_by_path.items()):
        path.write_text(text)
        assert_success(api.upload_report(text, campaign="account"))
    api.refit_models()
    output = json.loads(run_command("recommend", *text_by_path, "--json").stdout)
    [allocation] = output["campaigns"]
    assert get_budgets(allocation) == get_budgets(api.get_allocation(14, "account"))
    assert [file["read_as"]["platform"] for file in output["files"]] == ["meta", "google"]
    assert output["report"]["observations"] == 56
    assert "Kites (meta, Spring)" in run_command("recommend", *text_by_path).stdout


def test_recommend_prints_objective_and_other_metrics_first(tmp_path):
    header = "date,ad_line,conversions,revenue,spend,clicks"
    report_path = tmp_path / "r.csv"
    report_path.write_text(make_export(header, {"a,1,9": 1, "b,2,8": 2}, range(9)))
    first_line, *_ = run_command("recommend", report_path).stdout.splitlines()
    assert first_line.startswith("Objective: clicks. The file also has conversions and revenue")


@pytest.mark.parametrize("file_order", [1, -1])
def test_newer_report_takes_precedence_on_overlapping_days(file_order):
    older_seeds = {"Spring,Kites": 1, "Summer,Ended": 2}
    older_text = make_export(META_HEADER, older_seeds, range(10), click_scale=0.9)
    newer_text = make_export(META_HEADER, {"Spring,Sails": 1}, range(5, 40))
    dataset = read_combined_dataset(*[older_text, newer_text][::file_order])
    assert get_ad_line_ids_by_campaign(dataset) == {"Spring": ["Sails"], "Summer": ["Ended"]}
    rewards = dataset.observations.reward[dataset.observations.ad_line_key == 0]
    newer_rewards = [generate_metrics(1, day_index)[1] for day_index in range(5, 40)]
    assert rewards[:35].tolist() == newer_rewards
    assert len(rewards) == 40
    statuses = [campaign.ad_lines[0].platform_status for campaign in dataset.campaigns]
    assert statuses == [None, "stopped"]


def test_unnamed_accounts_are_distinguished_by_metrics():
    dataset = read_combined_dataset(
        make_export(GENERIC_HEADER, SEED_BY_AD_LINE, range(9)),
        make_export(GENERIC_HEADER, {"Kites": 5, "Mugs": 0}, range(9)),
    )
    expected_ids = ["Kites", "Kites (a)", "Mugs", "Mugs (a)"]
    assert get_ad_line_ids_by_campaign(dataset) == {"account": expected_ids}


@pytest.mark.parametrize("file_order", [1, -1])
def test_filtered_copy_of_report_is_rejected(file_order):
    texts = [
        make_export(GOOGLE_HEADER, SEED_BY_AD_LINE, range(9)),
        make_export(GOOGLE_HEADER, SEED_BY_AD_LINE, range(9), spend_scale=0.3),
    ]
    with pytest.raises(InvalidInputError, match="always has less spend.*filtered"):
        read_combined_dataset(*texts[::file_order])


def test_newer_report_replaces_partial_last_day_of_older_report():
    partial_day = make_export(GOOGLE_HEADER, SEED_BY_AD_LINE, [9], spend_scale=0.2)
    older_text = make_export(GOOGLE_HEADER, SEED_BY_AD_LINE, range(9))
    older_text += partial_day.removeprefix(GOOGLE_HEADER)
    newer_text = make_export(GOOGLE_HEADER, SEED_BY_AD_LINE, range(9, 12))
    dataset = read_combined_dataset(older_text, newer_text)
    assert get_ad_line_ids_by_campaign(dataset) == {"account": ["Kites", "Mugs"]}
    assert dataset.observations.spend.min() > 20


def test_newer_report_with_zero_reward_is_rejected():
    with pytest.raises(InvalidInputError, match="a.csv: A newer file would lower the clicks"):
        read_combined_dataset(
            make_export(GOOGLE_HEADER, SEED_BY_AD_LINE, range(9)),
            make_export(GOOGLE_HEADER, SEED_BY_AD_LINE, range(12), click_scale=0),
        )


def test_reports_must_agree_on_currency_if_they_state_one():
    usd_text = make_export(META_HEADER, {"Spring,Kites": 3}, range(9))
    eur_text = make_export("Day,Campaign,Cost (EUR),Clicks", SEED_BY_AD_LINE, range(9))
    with pytest.raises(InvalidInputError, match="a.csv is in USD, b.csv is in EUR"):
        read_combined_dataset(usd_text, eur_text)
    no_currency_text = make_export(GOOGLE_HEADER, SEED_BY_AD_LINE, range(10))
    [campaign] = read_combined_dataset(usd_text.replace("USD", "EUR"), no_currency_text).campaigns
    assert campaign.currency == "EUR"


def test_recommend_prints_non_ascii_name_with_ascii_io_encoding(tmp_path):
    report_path = tmp_path / "r.csv"
    report_path.write_text("date,ad_line,spend,clicks\n2025-03-01,Été 副,10,5\n", encoding="utf-8")
    assert "Été 副" in run_command("recommend", report_path, PYTHONIOENCODING="ascii").stdout
