"""Detection of each platform's columns, budget level and total rows, in several languages."""

import datetime as dt

import numpy as np
import pytest

from app.domain.errors import InvalidInputError
from app.ingest import vocabulary
from app.ingest.columns.levels import ACCOUNT_LEVELS
from tests.ingest.report_files import make_export, parse_report, sum_spend_by_label

REPORT_DATE = dt.date(2026, 3, 2)

# Each paragraph: the header; REPORT_DATE; the labels for enabled, paused and the total row.
GOOGLE_CASES = """
Day;Campaign;Campaign status;Ad group;Cost;Clicks
Mon, Mar 2, 2026
Enabled;Paused;Total: Account

Día;Campaña;Estado de la campaña;Grupo de anuncios;Coste;Clics
lun, 2 mar 2026
Habilitada;En pausa;Total: Cuenta

Dia;Campanha;Status da campanha;Grupo de anúncios;Custo;Cliques
segunda-feira, 2 de março de 2026
Ativada;Pausada;Total: Conta

Tag;Kampagne;Kampagnenstatus;Anzeigengruppe;Kosten;Klicks
Mo., 2. März 2026
Aktiviert;Pausiert;Gesamt: Konto

Jour;Campagne;État de la campagne;Groupe d'annonces;Coût;Clics
lun. 2 mars 2026
Activée;Mise en veille;Total\xa0: Compte

日;キャンペーン;キャンペーンのステータス;広告グループ;費用;クリック数
2026年3月2日(月)
有効;一時停止;合計: アカウント
"""
# Each paragraph: the header; the labels for "uses the campaign budget" and for a lifetime budget.
META_CASES = """
Reporting starts;Reporting ends;Campaign name;Ad set name;Ad set delivery;Ad set budget;
  Ad set budget type;Amount spent (EUR);Results;Result indicator
Using campaign budget
Lifetime

Inicio del informe;Fin del informe;Nombre de la campaña;Nombre del conjunto de anuncios;
  Entrega del conjunto de anuncios;Presupuesto del conjunto de anuncios;
  Tipo de presupuesto del conjunto de anuncios;Importe gastado (EUR);Resultados;
  Indicador de resultado
Con el presupuesto de la campaña
Total

Início dos relatórios;Término dos relatórios;Nome da campanha;Nome do conjunto de anúncios;
  Veiculação do conjunto de anúncios;Orçamento do conjunto de anúncios;
  Tipo de orçamento do conjunto de anúncios;Valor usado (EUR);Resultados;Indicador de resultados
Usando o orçamento da campanha
Vitalício

Berichtsbeginn;Berichtsende;Kampagnenname;Name der Anzeigengruppe;Auslieferung der Anzeigengruppe;
  Budget der Anzeigengruppe;Budgettyp der Anzeigengruppe;Ausgegebener Betrag (EUR);Ergebnisse;
  Ergebnisindikator
Kampagnenbudget wird verwendet
Laufzeit

Début des rapports;Fin des rapports;Nom de la campagne;Nom de l'ensemble de publicités;
  Diffusion de l’ensemble de publicités;Budget de l’ensemble de publicités;
  Type de budget de l’ensemble de publicités;Montant dépensé (EUR);Résultats;
  Indicateur de résultats
Utilisation du budget de la campagne
Global

レポート開始日;レポート終了日;キャンペーン名;広告セット名;広告セットの配信;広告セットの予算;
  広告セットの予算タイプ;消化金額 (EUR);結果;結果インジケーター
キャンペーン予算を使用
通算
"""
# Each line: the expected platform; the expected ad lines ("c" is the campaign, "ab" its two ad
# groups); the cell for a spend of 1.5; the header.
BUDGET_LEVEL_CASES = """
microsoft c 1.5 Date;CampaignName;AdGroupName;Spend;Clicks
microsoft c 1.5 Gregorian date;Campaign name;Ad group;Spend;Clicks
apple c 1.5 Day;Campaign Name;Ad Group Name;Spend;Taps
x c 1500000 date;campaign_id;line_item_id;billed_charge_local_micro;clicks
google c 1500000 segments.date;campaign.name;ad_group.name;metrics.costMicros;metrics.clicks
tiktok ab 1.5 By Day;Campaign name;Ad group name;Cost;Clicks (destination)
pinterest ab 1500000 date;campaign_name;ad_group_name;spend_in_micro_dollar;clickthrough_1
reddit ab 1.5 Date;Campaign name;Ad group name;Amount Spent (USD);Clicks
snapchat ab 1.5 Day;Campaign Name;Ad Squad Name;Spend;Swipe Ups
snapchat ab 1500000 date;campaign_id;ad_squad_id;spend;swipes
snapchat ab 1.5 date_day;campaign_id;ad_squad_id;spend;swipes
meta ab 1.5 Date;Campaign;Ad set;Cost;Clicks
x c 1.5 Time period;Campaign name;Ad Group name;Spend;Clicks
unknown ab 1500000 date;campaign;line_item;cost_micros;clicks
unknown ab 1.5 date;campaign;ad_group;spend;clicks
"""


def parse_cases(text):
    """Return the lines of each paragraph of `text`. An indented line continues the previous one."""
    return [paragraph.replace("\n  ", "").split("\n") for paragraph in text.strip().split("\n\n")]


def make_one_day_report(header, *rows, date="2026-03-02"):
    """Return semicolon-separated text with `date` prepended to each of `rows`."""
    return "\n".join([header, *(f"{date};{row}" for row in rows)])


def make_three_day_report(header, *rows):
    """Return text with each `(cells, spend)` on three days, at 1, 2 and 3 times that spend."""
    data_rows = [
        f"2026-03-0{day};{cells};{spend * day};{spend * day * 2}"
        for day in (1, 2, 3)
        for cells, spend in rows
    ]
    return "\n".join([f"{header};spend;clicks", *data_rows])


def make_generic_export(days, **scales):
    """Return an export that ends in a newline, so that several can be concatenated."""
    return make_export("date,ad_line,spend,clicks", {"a": 1, "b": 2}, days, **scales) + "\n"


def parse_spend_by_label(text, **options):
    return sum_spend_by_label(parse_report(text, **options))


@pytest.mark.parametrize(("header", "date", "labels"), parse_cases(GOOGLE_CASES))
def test_google_export_is_parsed_in_each_language(header, date, labels):
    enabled, paused, total = labels.split(";")
    rows = (
        f"Kites;{enabled};Exact;1,5;3",
        f"Kites;{enabled};Broad;2;3",
        f"Mugs;{paused};Exact;4;3",
        f"--;{total};--;99;20",
        f"{total};;;98;20",
    )
    report = parse_report(make_one_day_report(header, *rows, date=date))
    assert (report.read_summary.platform, report.read_summary.last_date) == ("google", REPORT_DATE)
    assert sum_spend_by_label(report) == {"Kites": 3.5, "Mugs": 4}
    assert [ad_line.status for ad_line in report.ad_lines] == ["active", "paused"]


@pytest.mark.parametrize(
    ("header", "campaign_budget_label", "lifetime_label"), parse_cases(META_CASES)
)
def test_meta_export_is_parsed_in_each_language(header, campaign_budget_label, lifetime_label):
    def parse_meta_report(result_kind="lead", end_date="2026-03-02"):
        rows = (
            f"Kites;a;active;{campaign_budget_label};0;1;3;lead",
            f"Kites;b;inactive;{campaign_budget_label};0;2;3;lead",
            f"Mugs;c;inactive;5000;{lifetime_label};4;3;{result_kind}",
        )
        budget_column = header.split(";")[5]
        text = make_one_day_report(header, *rows, date=f"2026-03-02;{end_date}")
        return parse_report(text, objective="conversions", budget_column=budget_column)

    report = parse_meta_report()
    assert (report.read_summary.platform, report.campaigns[0].currencies) == ("meta", ("EUR",))
    assert sum_spend_by_label(report) == {"Kites": 3, "c": 4}
    assert [ad_line.status for ad_line in report.ad_lines] == ["active", "paused"]
    assert np.isnan(report.observations.budget).all()
    with pytest.raises(InvalidInputError, match="several kinds"):
        parse_meta_report(result_kind="reach")
    with pytest.raises(InvalidInputError, match="covers 7 days"):
        parse_meta_report(end_date="2026-03-08")


@pytest.mark.parametrize("case", BUDGET_LEVEL_CASES.strip().splitlines())
def test_ad_lines_are_at_budget_level_of_detected_platform(case):
    platform, labels, spend, header = case.split(maxsplit=3)
    report = parse_report(make_one_day_report(header, f"c;a;{spend};3", f"c;b;{spend};4"))
    assert (report.read_summary.platform or "unknown") == platform
    assert sum_spend_by_label(report) == dict.fromkeys(labels, 3 / len(labels))


def test_vocabulary_roles_are_documented_and_have_no_empty_keys():
    level_roles = {
        level + suffix for level in ACCOUNT_LEVELS for suffix in ("", "_id", "_status", "_budget")
    }
    docstring_words = set(vocabulary.__doc__.replace(",", " ").replace(";", " ").split())
    valid_roles = level_roles | docstring_words | {"clicks", "conversions", "revenue", "score"}
    for platform in vocabulary.load_vocabularies().values():
        assert set(platform.keys_by_role) <= valid_roles, platform.name
        assert all(map(all, platform.keys_by_role.values())), platform.name


def test_multi_platform_report_uses_budget_level_of_each_platform():
    rows = ("Google Ads;Kites;a;1;1", "Google Ads;Kites;b;2;1", "facebook_ads;Kites;a;4;1")
    text = make_one_day_report("date;platform;campaign;ad_group;spend;clicks", *rows)
    report = parse_report(text, campaign="shop")
    assert sum_spend_by_label(report) == {"Kites": 3, "a": 4}
    assert [ad_line.attributes["platform"] for ad_line in report.ad_lines] == ["google", "meta"]


def test_platform_column_in_meta_export_is_breakdown():
    rows = ("a;facebook;1;1", "a;instagram;2;1", "a;unknown;4;1")
    text = make_one_day_report("Day;Ad set name;Platform;Amount spent;Clicks", *rows)
    assert parse_spend_by_label(text) == {"a": 7}


def test_campaigns_with_shared_budget_are_one_ad_line():
    rows = ("a;Pool;1;1", "b;Pool;2;1", "c; --;4;1", "d;d;8;1")
    text = make_one_day_report("Day;Campaign;Budget name;Cost;Clicks", *rows)
    assert parse_spend_by_label(text) == {"Pool": 3, "c": 4, "d": 8}


def test_campaign_is_paused_only_if_no_ad_group_is_active():
    rows = ("a;x;Paused;1;1", "a;y;Enabled;2;1", "b;x;Paused;4;1", "b;y;Removed;8;1")
    text = make_one_day_report("Day;Campaign;Ad group;Ad group status;Cost;Clicks", *rows)
    assert [ad_line.status for ad_line in parse_report(text).ad_lines] == ["active", "paused"]


def test_campaign_without_ad_groups_or_named_total_is_not_total_row():
    rows = ("Max;--;3;1", "Total: Fitness;a;1;1", "Total: Fitness;b;2;1")
    text = make_one_day_report("Day;Campaign;Ad group;Cost;Clicks", *rows)
    assert parse_spend_by_label(text) == {"Max": 3, "Total: Fitness": 3}


def test_subtotal_rows_of_ad_groups_are_skipped():
    rows = ("a;x;1;1", "a;y;2;1", "a;Total;3;2", "b;x;4;1", "b;All;4;1", "Total;;7;3")
    text = make_one_day_report("Day;Campaign;Ad group;Cost;Clicks", *rows)
    assert parse_spend_by_label(text) == {"a": 3, "b": 4}


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("ad_line;Age", [("a;18", 1), ("a;25", 2), ("a;All", 3), ("b;All", 4)]),
        ("ad_line;Land", [("a;DE", 1), ("a;FR", 2), ("a;", 3), ("b;", 4)]),
        ("ad_line;Age;Gender", [("a;18;f", 3), ("a;18;All", 3), ("a;All;All", 3), ("b;18;f", 4)]),
        ("ad_line", [("a", 3), ("b", 4), ("All campaigns", 7)]),
        ("ad_line", [("a", 3), ("b", 4), ("Total general", 7)]),
        ("campaign;ad_line", [("c;a", 3), ("c Total;", 3), ("d;b", 4), ("Grand total;", 7)]),
    ],
)
def test_total_rows_with_alternative_labels_are_skipped(header, rows):
    text = make_three_day_report(f"date;{header}", *rows)
    assert parse_spend_by_label(text) == {"a": 18, "b": 24}


def test_ad_line_whose_name_starts_with_total_label_is_kept():
    text = make_three_day_report("date;ad_line", ("a", 3), ("All visitors", 3))
    assert len(parse_report(text).ad_lines) == 2


def test_wide_table_channel_that_sums_other_channels_is_skipped():
    header = "date;a_spend;a_clicks;b_spend;b_clicks;paid_spend;paid_clicks"
    text = f"{header}\n2026-03-02;1;5;2;6;3;11\n2026-03-03;2;5;2;7;4;12"
    assert parse_spend_by_label(text) == {"a": 3, "b": 4}


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        (
            "date;ad_line;spend;clicks\n2026-03-02;a;1;9\ndate;ad_line;clicks;spend",
            "a header whose columns differ",
        ),
        (
            make_one_day_report("date;ad_line;Cost;Amount spent;clicks", "a;;1;9", "b;2;;9"),
            "spend under 'Cost'",
        ),
        (make_one_day_report("date;ad_line;spend;clicks", "a;;9"), "'spend' is empty.*formulas"),
        (
            make_one_day_report("date;ad_line;spend;clicks", "a;1470,05;1,769", "b;5;398"),
            "'1,769'.*ambiguous",
        ),
        (
            make_one_day_report("date;ad_line;spend;clicks", "a;1470.05;1.769", "b;5;398"),
            "'1.769'.*ambiguous",
        ),
        (
            make_one_day_report(
                "date;ad_line;action_type;spend;clicks", "a;lead;1;9", "a;like;1;9"
            ),
            "repeated for each 'action_type'",
        ),
        (
            make_one_day_report("date;ad_line;spend;clicks", "a;5;9", "Total: Rewards;1;9"),
            "a total or a name",
        ),
        ("date,ad_line,spend,clicks\n2026-03-02,a,$15.367,9", "15.367'.*ambiguous"),
    ],
)
def test_report_that_could_give_wrong_totals_is_rejected(text, error_pattern):
    with pytest.raises(InvalidInputError, match=error_pattern):
        parse_report(text)


def test_empty_reward_column_note_or_error_names_populated_column():
    def parse_leads_report(day_count):
        text = make_export("date,ad_line,Purchases,spend,Leads", {"a,": 1}, range(day_count))
        return parse_report(text, objective="conversions")

    assert "but 'Leads' has" in parse_leads_report(3).read_summary.notes[0]
    with pytest.raises(InvalidInputError, match="but 'Leads' has"):
        parse_leads_report(14)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Day;Campaign;Campaign status;Ad group;Ad group status;Cost;Clicks", "a;Enabled;x;Paused"),
        ("Day;Campaign;Keyword;Status;Cost;Clicks", "a;kites;Paused"),
        ("By Day;Ad group name;Primary status;Cost;Clicks", "a;Not delivering"),
        ("TimePeriod;CampaignName;CampaignStatus;Spend;Clicks", "a;BudgetPaused"),
    ],
)
def test_child_or_delivery_status_does_not_pause_ad_line(header, cells):
    report = parse_report(make_one_day_report(header, f"{cells};1;1"))
    assert report.ad_lines[0].status in (None, "active")


def test_unknown_platforms_are_separate_ad_lines_but_devices_are_not():
    def count_ad_lines(*platforms):
        rows = (f"{platform};Brand;{spend};1" for spend, platform in enumerate(platforms, 1))
        text = make_one_day_report("date;platform;campaign;spend;clicks", *rows)
        return len(parse_report(text).ad_lines)

    assert count_ad_lines("Taboola", "Outbrain") == 2
    assert count_ad_lines("iOS", "Android") == 1


def test_period_from_midnight_to_midnight_is_one_day():
    header = "Start Time;End Time;Ad Squad Name;Spend;Swipe Ups"
    text = make_one_day_report(header, "2026-03-03 00:00;a;1;1", date="2026-03-02 00:00")
    assert parse_report(text).read_summary.last_date == REPORT_DATE


def test_spend_possibly_in_micros_requires_spend_unit_or_currency():
    text = make_one_day_report("date;ad_line;spend;clicks;budget", "a;37070000;53;40000000")
    with pytest.raises(InvalidInputError, match="Set spend_unit"):
        parse_report(text)
    batch = parse_report(text, spend_unit="micros", budget_column="budget").observations
    assert (batch.spend[0], batch.budget[0], batch.reward[0]) == (37.07, 40, 53)
    # In VND, this cost per click is plausible in whole units.
    spend_in_units = parse_spend_by_label(text, spend_unit="units")
    assert parse_spend_by_label(text, currency="VND") == spend_in_units


def test_snapchat_revenue_has_same_unit_as_spend():
    header = "date;ad_squad_id;spend;swipes;conversion_purchases_value"
    text = make_one_day_report(header, "a;9000000;7;25000000")
    observations = parse_report(text, objective="revenue").observations
    assert (observations.spend[0], observations.reward[0]) == (9, 25)


@pytest.mark.parametrize(
    "header",
    [
        "date;TV spend;Radio spend;TV clicks;Radio clicks;Total spend",
        "date;Spend - TV;Spend - Radio;Clicks - TV;Clicks - Radio;Cost per click",
        "date;TV cost (USD);Radio cost (USD);TV link clicks;Radio link clicks;direct clicks",
    ],
)
def test_wide_table_has_one_ad_line_per_channel(header):
    report = parse_report(make_one_day_report(header, "1;2;30;40;3"))
    assert sum_spend_by_label(report) == {"TV": 1, "Radio": 2}
    assert sorted(report.observations.reward) == [30, 40]


def test_wide_table_requires_reward_column_per_channel():
    text = make_one_day_report("date;tv_spend;radio_spend;sales", "1;2;30")
    with pytest.raises(InvalidInputError, match="no revenue to go with 'tv_spend', 'radio_spend'"):
        parse_report(text, objective="revenue")


def test_date_column_with_unknown_name_is_detected_or_named_in_error():
    header, seed_by_ad_line = "Päivä,ad_line,spend,clicks", {"a": 1, "b": 2}
    assert len(parse_report(make_export(header, seed_by_ad_line, range(3))).observations) == 6
    # "Tag" is German for "day", but this column holds no dates.
    tagged_text = make_export("when,Tag,ad_line,spend,clicks", {"red,a": 1}, range(3))
    assert parse_report(tagged_text).read_summary.columns["date"] == "when"

    two_dates_text = make_export("Päivä,made,ad_line,spend,clicks", {"2024-01-01,a": 1}, range(3))
    one_day_text = make_export(header, seed_by_ad_line, range(1))
    for text, column_names in ((two_dates_text, "'Päivä', 'made'"), (one_day_text, "'Päivä'")):
        with pytest.raises(InvalidInputError, match=column_names) as error_info:
            parse_report(text)
        assert "date_column" in str(error_info.value)
        # The error for a report with no date column says "split by day".
        assert "split by day" not in str(error_info.value)


def test_single_text_column_is_ad_line_column_unless_breakdown():
    text = make_one_day_report("date;Vendor;cost;clicks", "a;1;1", "b;2;1")
    assert list(parse_spend_by_label(text)) == ["a", "b"]
    for columns, cells in (("Device", "Mobile"), ("Vendor;Region", "a;b")):
        with pytest.raises(InvalidInputError, match="no column of ad lines.*ad_line_column"):
            parse_report(make_one_day_report(f"date;{columns};cost;clicks", f"{cells};1;1"))


@pytest.mark.parametrize("days", [range(4, 12), range(7, 12), range(12)])
def test_duplicate_rows_in_concatenated_exports_count_once(days):
    text = make_generic_export(range(8)) + make_generic_export(days)
    assert parse_spend_by_label(text) == parse_spend_by_label(make_generic_export(range(12)))


@pytest.mark.parametrize(
    ("days", "scales"), [(range(12), {"click_scale": 2}), ([7], {"spend_scale": 3})]
)
def test_conflicting_rows_in_concatenated_exports_are_rejected(days, scales):
    with pytest.raises(InvalidInputError, match="appear twice, and the two sets differ"):
        parse_report(make_generic_export(range(8)) + make_generic_export(days, **scales))


def test_breakdown_rows_without_breakdown_column_are_summed():
    text = make_generic_export(range(8)) + make_generic_export(range(8), spend_scale=0.5)
    expected = parse_spend_by_label(make_generic_export(range(8), spend_scale=1.5))
    assert parse_spend_by_label(text) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("column", ["Device", "Hour", "Keyword ID", "Ad name"])
def test_breakdown_rows_with_equal_metrics_are_summed(column):
    text = make_one_day_report(f"date;ad_line;{column};spend;clicks", "a;1;5;2", "a;2;5;2")
    assert parse_spend_by_label(text) == {"a": 10}
