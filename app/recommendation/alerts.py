"""Detection of problems that need the user's attention.

Alerts are derived from the current data, so each lasts only as long as its cause.
"""

import datetime as dt
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

import numpy as np

from app.bandit.diagnostics import signals
from app.bandit.preprocessing.ad_line_states import (
    LATE_THRESHOLD_DAYS,
    AdLineState,
    detect_idle_campaigns,
)
from app.domain.alerts import Alert, AlertKind, build_paused_spend_alert
from app.domain.campaign import AdLine, build_unique_labels
from app.domain.observations import RECENT_DAYS
from app.recommendation.goals.progress import GoalProgress
from app.recommendation.inference import BatchState

ALERT_KINDS_BY_PRIORITY = get_args(AlertKind)


class AlertDetector:
    """Computes anomaly flags (L,) once for a batch, then builds each campaign's alerts."""

    def __init__(self, batch_state: BatchState) -> None:
        history, states = batch_state.history, batch_state.ad_line_states
        self._batch_state, self._history, self._states = batch_state, history, states
        self._has_reward_spike = (
            signals.detect_reward_spikes(
                history.without_event_effects(), batch_state.preprocessed.event_size
            )
            & ~states.is_inactive
        )
        self._has_spend_drop = signals.detect_spend_drops(history)
        self._has_last_day_spend = history.spend[:, -1] > 0
        self._is_idle_on_last_day = (
            (history.spend[:, -1] == 0)
            & states.inactivity.is_active_day[:, -1]
            & (states.inactivity.idle_days > states.inactivity.typical_gap_days)
        )
        is_in_outage = states.outages.ongoing_mask.any(axis=1)
        has_low_spend = self._is_idle_on_last_day | self._has_spend_drop
        self._may_have_alert = (
            (states.state != AdLineState.RUNNING)
            | is_in_outage
            | self._has_reward_spike
            | has_low_spend
        )
        self._is_campaign_idle = detect_idle_campaigns(history)

    def detect_alerts(self, campaign_index: int, progress: GoalProgress) -> tuple[Alert, ...]:
        """Return a campaign's alerts, including those of `progress`, most urgent first."""
        request = self._batch_state.requests[campaign_index]
        ad_line_slice = self._history.get_ad_line_slice(campaign_index)
        if not request.campaign.is_scheduled_on(request.date):
            return ()
        ad_lines = list(request.campaign.ad_lines_by_id.values())
        alerts = [*self._detect_campaign_alerts(campaign_index), *progress.iter_alerts()]
        flagged_indices = np.flatnonzero(self._may_have_alert[ad_line_slice]).tolist()
        label_by_id = (
            build_unique_labels({ad_line.id: ad_line.name for ad_line in ad_lines})
            if flagged_indices
            else {}
        )
        for local_index in flagged_indices:
            ad_line = replace(ad_lines[local_index], name=label_by_id[ad_lines[local_index].id])
            alerts += self._detect_ad_line_alerts(ad_line, ad_line_slice.start + local_index)
        return tuple(sorted(alerts, key=lambda alert: ALERT_KINDS_BY_PRIORITY.index(alert.kind)))

    def _detect_campaign_alerts(self, campaign_index: int) -> Iterator[Alert]:
        ad_line_slice = self._history.get_ad_line_slice(campaign_index)
        last_spend_day = int(self._history.ad_line_metadata["last_spend_day"][ad_line_slice].max())
        if (
            last_spend_day
            and self._is_campaign_idle[campaign_index]
            and not self._states.is_inactive[ad_line_slice].all()
        ):
            text = (
                f"The campaign has spent nothing since {_to_date(last_spend_day)}. The allocation "
                "and its forecast are for when it runs again: check it on its platform."
            )
            yield Alert("not_spending", None, text)

    def _detect_inactive_ad_line_alerts(
        self, ad_line: AdLine, ad_line_index: int
    ) -> Iterator[Alert]:
        state = self._states.state[ad_line_index]
        last_day = self._history.last_day[self._history.campaign_index[ad_line_index]]
        last_spend_day = int(self._history.ad_line_metadata["last_spend_day"][ad_line_index])
        has_spend = self._has_last_day_spend[ad_line_index]
        if (
            state == AdLineState.OUTSIDE_DATES
            and has_spend
            and not ad_line.is_scheduled_on(_to_date(last_day))
        ):
            yield _build_spend_outside_dates_alert(ad_line, _to_date(last_day))
        if state == AdLineState.PAUSED and has_spend and ad_line.platform_status is None:
            yield build_paused_spend_alert(ad_line, _to_date(last_day))
        if state == AdLineState.STOPPED and _has_stopped_recently(ad_line, last_spend_day):
            yield _build_stopped_alert(ad_line, last_spend_day)

    def _detect_ad_line_alerts(self, ad_line: AdLine, ad_line_index: int) -> Iterator[Alert]:
        if self._states.is_inactive[ad_line_index]:
            yield from self._detect_inactive_ad_line_alerts(ad_line, ad_line_index)
            return
        state = self._states.state[ad_line_index]
        days = self._history.dates[self._history.campaign_index[ad_line_index]]
        last_spend_day = int(self._history.ad_line_metadata["last_spend_day"][ad_line_index])
        if state == AdLineState.LATE:
            yield self._build_late_data_alert(ad_line, ad_line_index, _to_date(last_spend_day))
        elif self._is_idle_on_last_day[ad_line_index]:
            yield _build_not_spending_alert(ad_line, "nothing", _to_date(days[-1]))
        elif self._has_spend_drop[ad_line_index]:
            yield _build_not_spending_alert(ad_line, "next to nothing", _to_date(days[-1]))
        outages = self._states.outages
        outage_days = days[outages.ongoing_mask[ad_line_index]]
        if len(outage_days):
            yield _build_outage_alert(
                ad_line,
                _to_date(outage_days[0]),
                is_confirmed=outages.is_level_shift.item(ad_line_index),
            )
        if self._has_reward_spike[ad_line_index]:
            remedy = "Check tracking; a single day has little effect on its budget."
            text = f"Results suddenly spiked for {ad_line.label!r}. {remedy}"
            yield Alert("results_exploded", ad_line.id, text)

    def _build_late_data_alert(
        self, ad_line: AdLine, ad_line_index: int, last_spend_date: dt.date
    ) -> Alert:
        inactivity, label = self._states.inactivity, repr(ad_line.label)
        typical_delay_days = inactivity.reporting_delay_days[ad_line_index]
        lag_days = inactivity.idle_days[ad_line_index] + inactivity.unreported_days[ad_line_index]
        if typical_delay_days >= LATE_THRESHOLD_DAYS and lag_days <= typical_delay_days + 1:
            text = (
                f"Results for {label} come {typical_delay_days} days after the others, so its "
                "budget is held until results at that budget are in. Send them sooner if you can."
            )
        elif inactivity.unreported_days[ad_line_index]:
            source = (
                ad_line.attributes.get("platform")
                or ad_line.attributes.get("account")
                or "its source"
            )
            text = (
                f"Nothing has come from {source} for the latest days, so the budget of {label} is "
                f"held. It last showed spend on {last_spend_date}. Send its results, or pause it "
                "if it has ended."
            )
        else:
            text = (
                f"{label} shows no spend since {last_spend_date}, while other ad lines do. Its "
                "budget is held for now, and drops to zero if that lasts. Check it on its platform."
            )
        return Alert("late", ad_line.id, text)


def _build_spend_outside_dates_alert(ad_line: AdLine, date: dt.date) -> Alert:
    text = (
        f"{ad_line.label!r} spent on {date}, which is outside its dates. Pause it on its platform, "
        "or change its dates."
    )
    return Alert("spends_while_paused", ad_line.id, text)


def _build_not_spending_alert(ad_line: AdLine, spend_text: str, date: dt.date) -> Alert:
    text = (
        f"{ad_line.label!r} had a budget, but spent {spend_text} on {date}. Check it on its "
        "platform."
    )
    return Alert("not_spending", ad_line.id, text)


def _to_date(ordinal: int) -> dt.date:
    return dt.date.fromordinal(ordinal)


def _has_stopped_recently(ad_line: AdLine, last_spend_day: int) -> bool:
    """Return False if `ad_line` had ended long before an import first marked it as stopped."""
    status_date = ad_line.status_date
    return status_date is None or last_spend_day > status_date.toordinal() - RECENT_DAYS


def _build_stopped_alert(ad_line: AdLine, last_spend_day: int) -> Alert:
    qualifier = f"since {_to_date(last_spend_day)}" if last_spend_day else "of its budget"
    text = (
        f"{ad_line.label!r} has spent nothing {qualifier}, so it gets nothing. If it should run, "
        "check it on its platform, where a bulk file may have paused it, and set paused to false; "
        "if it has ended, pause it."
    )
    return Alert("stopped", ad_line.id, text)


def _build_outage_alert(ad_line: AdLine, start_date: dt.date, *, is_confirmed: bool) -> Alert:
    consequence = (
        "That has lasted, so it is treated as real: the ad line keeps only enough budget to show "
        "a recovery"
        if is_confirmed
        else "Its budget is held for now"
    )
    text = (
        f"Results suddenly stopped for {ad_line.label!r} on {start_date}, though it spends. "
        f"{consequence}. Check tracking."
    )
    return Alert("results_stopped", ad_line.id, text)
