"""The `simulate` command, which compares policies in simulated environments."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import JsonOption, read_report_bytes, with_read_options
from app.ingest.options import ReadOptions


@with_read_options
def simulate(
    *,
    options: ReadOptions,
    worlds: Annotated[
        str,
        typer.Option(
            help="Environment names, or the groups platforms, goals, markets, extras, shapes and "
            "paper."
        ),
    ] = "steady",
    policies: Annotated[
        str | None,
        typer.Option(
            help="Policy names, or the groups rivals and ablations. By default ours and a few "
            "baselines."
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="The number of random seeds.")] = 5,
    first_seed: Annotated[
        int, typer.Option(min=0, help="The first seed. Seeds from 1000 on were used for tuning.")
    ] = 0,
    campaigns: Annotated[
        int | None,
        typer.Option(min=1, help="The number of campaigns. By default set by the environment."),
    ] = None,
    lines: Annotated[
        int | None, typer.Option(min=1, help="The number of ad lines in each campaign.")
    ] = None,
    days: Annotated[
        int | None, typer.Option(min=1, help="The number of days that each campaign runs.")
    ] = None,
    sequential: Annotated[
        bool, typer.Option("--sequential", help="Start each campaign when the previous one ends.")
    ] = False,
    sigma: Annotated[
        float,
        typer.Option(
            min=0.01, help="The standard deviation of ad line effects in the paper's environments."
        ),
    ] = 0.75,
    report_path: Annotated[
        Path | None, typer.Option("--from", help="Simulate an environment fitted to this report.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write results.json and regret.png into this directory.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare policies in simulated environments, on all cores. Separate names with commas."""
    from app.cli.output.studies import print_study
    from app.cli.output.terminal import print_json, show_progress_bar
    from app.domain.schema import to_json
    from app.services.offline import studies
    from app.services.offline.datasets import InputFile, read_dataset

    files = [InputFile(report_path.name, read_report_bytes(report_path))] if report_path else []
    dataset_or_names = read_dataset(files, options).dataset if files else worlds.split(",")
    config = studies.StudyConfig(
        first_seed=first_seed,
        seeds=seeds,
        campaigns=campaigns,
        lines=lines,
        days=days,
        sequential=sequential,
        sigma=sigma,
    )
    with show_progress_bar("Simulating") as progress:
        study = studies.run_simulation(
            dataset_or_names, policies.split(",") if policies else None, config, progress
        )
    (print_json if as_json else print_study)(study)
    if out:
        from app.cli.output.plots import plot_regret

        out.mkdir(parents=True, exist_ok=True)
        (out / "results.json").write_text(to_json(study, indent=True), "utf-8")
        plot_regret(study, out / "regret.png")
