"""Every `sh` example in the docs that calls the API or reads a report runs as written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import EXPORTS_DIRECTORY, PROJECT_ROOT, build_process_env

RUNNABLE_PREFIXES = (
    "curl ",
    "for ",
    "budget-bandit recommend",
    "budget-bandit backtest",
    "budget-bandit import",
)
EXAMPLES_BY_DOCUMENT = {
    path.name: examples
    for path in [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]
    if (
        examples := [
            code_block
            for code_block in re.findall(r"```sh\n(.*?)```", path.read_text(), re.DOTALL)
            if code_block.startswith(RUNNABLE_PREFIXES)
        ]
    )
}


@pytest.mark.skipif(not shutil.which("curl"), reason="the examples need curl")
@pytest.mark.parametrize("document_name", EXAMPLES_BY_DOCUMENT)
def test_shell_examples_succeed(api, database_url, tmp_path, document_name):
    """A document's examples run in order as one script, on sample exports under the docs' names."""
    export_by_example_name = {"report": "tidy", "google": "google", "meta": "meta_budget_kinds"}
    for example_name, export_name in export_by_example_name.items():
        shutil.copy(EXPORTS_DIRECTORY / f"{export_name}.csv", tmp_path / f"{example_name}.csv")
    script = (
        "".join(EXAMPLES_BY_DOCUMENT[document_name])
        .replace("localhost:8000", str(api.base_url))
        .replace("curl ", "curl -sS --fail-with-body ")
    )
    env = build_process_env(
        DATABASE_URL=database_url, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    )
    process = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
