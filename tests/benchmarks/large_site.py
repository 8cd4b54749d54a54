"""Measure every built-in tool, route and admin page on a typical site and on a large one.

    uv run python -m tests.benchmarks.large_site [--engine postgres] [--only PATTERN]

The real server runs with default settings and is called over HTTP. "First" is the first such
request after startup; the other figures are medians of later requests. CPU time covers the server
and its PDF worker processes. The large site has a million-row table, 2,000 tables, 500 tools, 1,000
users in 50 roles and a 500-message conversation; the typical ("Usual") site has a tenth of each.
"""

import argparse
import os
import re
import statistics
import time
from functools import partial

import django
import psutil

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.conf import settings  # noqa: E402

from templates_app.models import DocumentTemplate  # noqa: E402
from tests.benchmarks.baselines import print_table  # noqa: E402
from tests.support.bulk_data import SiteSize, add_bulk_data  # noqa: E402
from tests.support.databases import ENGINES, create_temporary_database  # noqa: E402
from tests.support.installation import Installation  # noqa: E402
from tests.support.model import ScriptedModel  # noqa: E402
from tests.support.sample_requests import SampleRequests, is_successful  # noqa: E402

TYPICAL_SIZE = SiteSize(rows=100_000, tables=200, tools=50, users=100, roles=5, turns=12, records=2)
# Added on top of TYPICAL_SIZE, for ten times the data in total.
LARGE_SIZE = SiteSize(
    rows=1_000_000, tables=1800, tools=450, users=900, roles=45, turns=113, records=18
)
PDF_ROW_COUNT = 3100  # A little over 100 pages.
MAX_RUNS, TIME_BUDGET_MS = 3, 1000


def get_cpu_ms(pid):
    """Return the CPU time of `pid` and its children from Linux's per-process CPU clocks.

    psutil has a resolution of only 10 ms.
    """
    pids = [pid, *(child.pid for child in psutil.Process(pid).children())]
    return sum(time.clock_gettime(~process_id << 3 | 2) for process_id in pids) * 1000


def time_request(site, send_request):
    cpu, start = get_cpu_ms(site.process.pid), time.perf_counter()
    response = send_request()
    wall = (time.perf_counter() - start) * 1000
    cpu = get_cpu_ms(site.process.pid) - cpu
    assert is_successful(response), (response.url, response.text)
    return wall, cpu


def measure_request(site, prepare_request):
    first, later = time_request(site, prepare_request())[0], []
    while len(later) < MAX_RUNS and sum(wall for wall, _cpu in later) < TIME_BUDGET_MS:
        later.append(time_request(site, prepare_request()))
    wall, cpu = map(statistics.median, zip(*later, strict=True))
    return {"first ms": first, "ms": wall, "CPU ms": cpu}


def iter_heavy_samples(samples, database, size):
    """Yield requests whose cost grows with the data: up to 100,000 rows and 100 PDF pages."""

    def prepare_result_request(row_count, tool, **arguments):
        id_filter = {"column": "id", "op": "<", "value": 4 * row_count}
        result = samples.requester.get_tool_result(
            "query_records", table="ledger", filters=[id_filter]
        )
        assert result["total"] == row_count
        return samples.build_tool_request(tool, lambda: arguments | {"result": result["id"]})

    for file_format in ("csv", "xlsx"):
        yield (
            f"Export as {file_format}",
            partial(prepare_result_request, size.rows // 10, "export_result", format=file_format),
        )
    template = DocumentTemplate.objects.filter(name__startswith="list_").first().name
    pdf_row_count = PDF_ROW_COUNT * size.rows // LARGE_SIZE.rows
    yield (
        "A long PDF",
        partial(prepare_result_request, pdf_row_count, "make_pdf", template=template),
    )
    top_ten_query = {
        "source": "company",
        "sql": "SELECT id, amount FROM ledger ORDER BY id DESC LIMIT 10",
    }
    yield (
        "Top ten in run_sql",
        partial(samples.build_tool_request, "run_sql", lambda: top_ten_query),
    )
    source_url = f"/admin/database/datasource/{database.source.pk}"
    yield "View as", lambda: partial(samples.browser.get, f"{source_url}/view-as/?user=admin")


def measure_startup(site, name, start):
    wall = time.perf_counter() - start
    return {"Start": name, "Seconds": wall, "CPU seconds": get_cpu_ms(site.process.pid) / 1000}


def measure_api_key_command(site):
    start_times = os.times()
    site.run("api_key", "admin")
    user, system, wall = (
        end - start for end, start in zip(os.times()[2:], start_times[2:], strict=True)
    )
    return {"Start": "api_key", "Seconds": wall, "CPU seconds": user + system}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=ENGINES, default="sqlite", help="data source engine")
    parser.add_argument("--only", type=re.compile, default="", help="regex of request names")
    options = parser.parse_args()
    site = Installation(
        settings.DATA_DIR,
        # Shared, so that this process can insert data.
        AGENTPLATFORM_DATA_DIR=str(settings.DATA_DIR),
        DATABASE_URL=os.environ["DATABASE_URL"],
        OPENAI_BASE_URL=ScriptedModel().url,
        OPENAI_MODEL="scripted",
    )
    results, start = {}, time.perf_counter()
    with site.run_server():
        startup_rows = [measure_startup(site, "First demo", start)]
        samples = SampleRequests(site)
    with create_temporary_database(options.engine, site.directory) as database:
        for label, size in {"Usual": TYPICAL_SIZE, "Large": LARGE_SIZE}.items():
            add_bulk_data(database, size)
            with site.run_server():
                samples.update_base_url(site)
                samples.generate_activity(size)
            start = time.perf_counter()
            with site.run_server("serve"):
                startup_rows.append(measure_startup(site, f"serve, {label.lower()}", start))
                samples.update_base_url(site)
                preparers = dict(
                    [*samples.iter_samples(), *iter_heavy_samples(samples, database, size)]
                )
                for name in filter(options.only.search, preparers):
                    measured = measure_request(site, preparers[name]).items()
                    results.setdefault(name, {}).update((f"{label}: {k}", v) for k, v in measured)
    print_table([*startup_rows, measure_api_key_command(site)])
    print()
    slowest_first = sorted(results, key=lambda name: -results[name]["Large: CPU ms"])
    print_table({"Work": name} | results[name] for name in slowest_first)


if __name__ == "__main__":
    main()
