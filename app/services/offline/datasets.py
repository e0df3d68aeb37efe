"""Reading report files into an in-memory dataset."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from app.domain.campaign import ONE_DAY
from app.domain.campaign_records import CampaignRecords
from app.ingest.matching.in_memory_import import NamedReport, combine_reports, prefix_errors
from app.ingest.options import ReadOptions
from app.ingest.reader import read_report
from app.ingest.report import Report
from app.recommendation.dataset import Dataset


class InputFile(NamedTuple):
    """The name and contents of a report file."""

    name: str
    data: bytes
    source: str | None = None  # overrides `ReadOptions.source` for this file


@dataclass(frozen=True)
class ReportDataset:
    """A dataset, the reports that it was built from, and the notes from combining them."""

    reports: Sequence[NamedReport]
    dataset: Dataset
    notes: Sequence[str]

    @property
    def next_date(self) -> dt.date:
        """The day after the last date in any report."""
        return max(file.report.read_summary.last_date for file in self.reports) + ONE_DAY


def read_dataset(files: Sequence[InputFile], options: ReadOptions) -> ReportDataset:
    """Read `files`, and return the campaigns and observations that importing them would create."""

    def read_file(file: InputFile) -> Report:
        with prefix_errors(file.name if len(files) > 1 else None):
            return read_report(file.data, replace(options, source=file.source or options.source))

    reports = [NamedReport(file.name, read_file(file)) for file in files]
    combined_import = combine_reports(reports, options)
    dataset = Dataset(
        list(combined_import.campaign_by_id.values()), CampaignRecords(combined_import.observations)
    )
    return ReportDataset(reports, dataset, combined_import.notes)
