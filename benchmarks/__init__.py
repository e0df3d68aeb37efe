"""Performance benchmarks and simulation studies. docs/benchmarks.md has commands and results.

`python -m benchmarks` runs the timing benchmarks listed in `__main__`. These run individually:

    release_comparison   timings against another installation
    target_regret        reward under a CPA target, relative to the optimum
    history_window       regret caused by the 120-day history window
    delay_forecast_bias  forecast bias under conversion delay
    gain_calibration     accuracy of the performance report's estimated gain
    experiment_power     coverage and power of experiments
    tune_baselines       grid search over the baselines' hyperparameters

`studies.sh` runs every study of decision quality. `harness`, `synthetic_data`, `http_timings` and
`baseline_app` are shared support code.
"""
