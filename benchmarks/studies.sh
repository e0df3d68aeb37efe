#!/usr/bin/env bash
# Run every study of decision quality in docs/benchmarks.md.
# Usage: benchmarks/studies.sh OUTPUT_DIRECTORY
set -euo pipefail
output_directory=$1

# Usage: run_study NAME [SIMULATE_OPTION...]
run_study() {
    name=$1
    shift
    mkdir -p "$output_directory/$name"
    python -m app simulate --out "$output_directory/$name" "$@" | tee "$output_directory/$name/table.txt"
}

published_policies=mcmab,oracle-ts,fd,han2021,fa-ind
multi_campaign_markets=steady,saturating,drifting,undeliverable,sparse,uninformative,first-week

run_study platforms --worlds platforms --seeds 3
run_study platform-ablations --worlds demand-led,late --policies ours:no-delivery,ours:no-demand,ours:no-lag,ours:no-clicks --seeds 3
run_study goals --worlds month,month-promotion,target --first-seed 3 --seeds 4
run_study min-change --worlds demand-led-late --policies ours,ours:no-min-change --seeds 10
run_study goals-in-view --worlds month,month-promotion --seeds 3
python -m benchmarks.target_regret | tee "$output_directory/target.txt"
python -m benchmarks.history_window | tee "$output_directory/window.txt"
python -m benchmarks.delay_forecast_bias | tee "$output_directory/late.txt"
python -m benchmarks.gain_calibration | tee "$output_directory/gain.txt"
python -m benchmarks.experiment_power | tee "$output_directory/lift.txt"
run_study paper-linear --worlds paper-linear --policies $published_policies,ours,han2021:tuned,fa-ind:tuned --seeds 100
run_study markets --worlds $multi_campaign_markets,extras --policies ours,rivals --seeds 8
run_study single --worlds single --policies ours,rivals --seeds 60
run_study paper-nonlinear --worlds paper-gp,paper-nn --policies $published_policies,ours,han2021:tuned,fa-ind:tuned --seeds 20
run_study sequential-linear --worlds paper-linear --policies $published_policies --seeds 100 --sequential
run_study sequential-nonlinear --worlds paper-gp,paper-nn --policies $published_policies --seeds 20 --sequential
run_study shapes --worlds shapes --policies ours,analyst,gp-ts --seeds 4
run_study ablations --worlds steady,drifting,undeliverable,sparse,first-week --policies ours,ablations,ours:linear,ours:nn --seeds 3
