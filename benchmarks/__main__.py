"""Timing benchmarks of every route, command and page, on small and large accounts.

Usage: python -m benchmarks [MODULE...]
"""

import os
import sys
from importlib import import_module

BENCHMARK_MODULES = (
    "solvers",
    "db_queries",
    "cli_commands",
    "small_account",
    "goal_latency",
    "pages_and_exports",
    "input_limits",
    "restatements",
    "large_account",
)

if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    for module_name in sys.argv[1:] or BENCHMARK_MODULES:
        print(f"\n== {module_name}", flush=True)
        import_module(f"benchmarks.{module_name}").main()
