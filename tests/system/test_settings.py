"""Validation of the BUDGET_BANDIT_REFIT_CRON setting."""

import pytest

from app.domain.errors import StartupError
from app.settings import load_settings


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("0 0 30 2 *", "matches no date"),
        ("0 0 31 4,6 *", "matches no date"),
        ("0 0 * * * *", "6 fields"),
        ("0 0 12 * * ? 2030", "7 fields"),
        ("hourly", "not a cron expression"),
    ],
)
def test_settings_reject_invalid_or_ambiguous_refit_cron(monkeypatch, cron, cause):
    monkeypatch.setenv("BUDGET_BANDIT_REFIT_CRON", cron)
    with pytest.raises(StartupError, match=f"BUDGET_BANDIT_REFIT_CRON: .*{cause}"):
        load_settings()


@pytest.mark.parametrize("cron", ["*/15 6-20 * * mon-fri", "@daily", "0 0 29 2 *", "* * * * * *"])
def test_settings_accept_valid_refit_cron(monkeypatch, cron):
    monkeypatch.setenv("BUDGET_BANDIT_REFIT_CRON", cron)
    assert load_settings().refit_cron == cron
