"""One function per dashboard page, each of which returns HTML.

A `date` parameter is the `?date=` of the request's URL, which the page's links preserve.
"""

import datetime as dt
import math
from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus

from app.dashboard import charts
from app.dashboard.ad_line_table import AdLineTableOptions, build_table_rows
from app.dashboard.campaign_dashboard import build_campaign_dashboard, build_curve_chart
from app.dashboard.renderer import render_template
from app.domain.bulk_file import BulkEdits
from app.domain.campaign import Campaign, build_unique_labels
from app.domain.experiment import Experiment, ExperimentReport
from app.domain.performance import CampaignReport
from app.services.pages.campaign import AdLinePage, CampaignPage
from app.services.pages.campaign_list import CampaignListPage

PAGE_SIZE = 50


def render_campaign_list_page(
    campaign_list: CampaignListPage,
    experiments: Sequence[Experiment],
    search: str,
    page_number: int,
    base_url: str,
) -> str:
    """Render the campaign list. `page_number` starts at 1; `base_url` is for the curl example."""
    return render_template(
        "campaign_list.html",
        campaign_list=campaign_list,
        label_by_id=build_unique_labels(
            {item.details.id: item.details.name for item in campaign_list.campaigns}
        ),
        search=search,
        page_number=page_number,
        page_count=math.ceil(campaign_list.match_count / PAGE_SIZE),
        experiments=experiments,
        base_url=base_url,
    )


def render_campaign_page(
    page: CampaignPage, table_options: AdLineTableOptions, date: dt.date | None
) -> str:
    """Render a campaign's allocation, downloads, ad line table, charts and recent changes."""
    return render_template(
        "campaign.html",
        page=page,
        dashboard=build_campaign_dashboard(page.view, table_options),
        date=date,
    )


def render_ad_line_page(page: AdLinePage, date: dt.date | None) -> str:
    """Render an ad line's response curve, conversion delay, observations and recommendations."""
    view, ad_line_id = page.view, page.ad_line.id
    [row] = (
        replace(row, color_index=0)
        for row in build_table_rows(view)
        if row.ad_line.id == ad_line_id
    )
    return render_template(
        "ad_line.html",
        page=page,
        row=row,
        curve_chart=build_curve_chart(view, row) if view.curves else None,
        spend_chart=charts.build_stacked_bar_chart(view.dates, [view.spend[ad_line_id]]),
        reward_chart=charts.build_stacked_bar_chart(view.dates, [view.reward[ad_line_id]]),
        date=date,
    )


def render_report_page(report: CampaignReport) -> str:
    """Render a campaign's performance report."""
    label_by_id = build_unique_labels({ad_line.id: ad_line.name for ad_line in report.ad_lines})
    return render_template("report.html", report=report, label_by_id=label_by_id)


def render_bulk_edits_page(campaign: Campaign, edits: BulkEdits) -> str:
    """Render a preview of the edits that would be made to the user's bulk export."""
    return render_template("bulk_edits.html", campaign=campaign, bulk_edits=edits)


def render_experiment_page(report: ExperimentReport) -> str:
    """Render an experiment's verdict, estimates and campaigns."""
    return render_template("experiment.html", report=report)


def render_problem_page(status_code: int, detail: str) -> str:
    """Render an error page with the message `detail`."""
    title = "Not found" if status_code == HTTPStatus.NOT_FOUND else "Request failed"
    return render_template("problem.html", title=title, detail=detail)
