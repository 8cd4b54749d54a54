"""Run every benchmark, or those named: uv run python -m tests.benchmarks [NAME ...]"""

import subprocess
import sys

BENCHMARK_NAMES = [
    "turn",
    "load",
    "tokens",
    "query",
    "data",
    "raw_sql",
    "merge",
    "large_site",
    "audit",
    "search",
]

if unknown := set(sys.argv[1:]) - set(BENCHMARK_NAMES):
    sys.exit(f"Unknown benchmark: {', '.join(unknown)}. Choices: {', '.join(BENCHMARK_NAMES)}.")
for name in sys.argv[1:] or BENCHMARK_NAMES:
    print(f"\n## {name}", flush=True)
    # Use one process per benchmark, because several call django.setup() with their own data
    # directory.
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}"], check=True)
