"""Compare a governed query over REST with a baseline DRF view that runs the same SQL.

Both run in the same server, read 20 rows and count the total. The baseline view uses the same API
key, but has no grants, data policy, audit entry or stored result.
"""

import asyncio
import statistics
import time

import aiohttp

from tests.benchmarks import baselines, turn
from tests.benchmarks.site import format_ratio, measure_cpu_ms, run_demo_site

ROUND_COUNT, REQUEST_COUNT = 7, 300
REQUESTS_PER_SECOND, DURATION_SECONDS = 200, 15
ARGUMENTS = turn.QUERY_STEP["tool_calls"][0]["arguments"]
GOVERNED_PATH, BASELINE_PATH = "/api/v1/tools/query_records/call/", "/api/v1/bare/"
LAST_SQL_SCRIPT = "print(AuditEntry.objects.exclude(sql='').latest('id').sql)"


async def measure_p99_ms(client, path, body):
    """Return the p99 latency from each request's scheduled start, to avoid coordinated omission."""

    async def time_request(scheduled_at):
        await asyncio.sleep(scheduled_at - time.perf_counter())
        async with session.post(path, json=body, raise_for_status=True) as response:
            assert len((await response.json())["result"]["rows"]) >= 20
        return (time.perf_counter() - scheduled_at) * 1000

    headers = {"Authorization": client.headers["Authorization"]}
    async with aiohttp.ClientSession(client.base_url, headers=headers) as session:
        start = time.perf_counter() + 0.2
        latencies = await asyncio.gather(
            *(
                time_request(start + n / REQUESTS_PER_SECOND)
                for n in range(REQUESTS_PER_SECOND * DURATION_SECONDS)
            )
        )
    return statistics.quantiles(latencies, n=100)[98]


def build_baseline_body(site):
    select = site.run("shell", "-v0", "-c", LAST_SQL_SCRIPT).stdout
    return {"statements": [select, f"SELECT COUNT(*) FROM ({select.rpartition('ORDER BY')[0]})"]}


def main():
    with run_demo_site(BENCHMARK_BARE_VIEW="1") as site:
        client = site.create_api_client("sales_east")
        governed = client.send_json(GOVERNED_PATH, ARGUMENTS)["result"]
        baseline_body = build_baseline_body(site)
        baseline = client.send_json(BASELINE_PATH, baseline_body)["result"]
        assert (baseline["rows"][:20], baseline["total"]) == (governed["rows"], governed["total"])

        def measure_request_cpu_ms(path, body):
            return measure_cpu_ms(site, lambda _index: client.send_json(path, body), REQUEST_COUNT)

        rounds = [
            (
                measure_request_cpu_ms(GOVERNED_PATH, ARGUMENTS),
                measure_request_cpu_ms(BASELINE_PATH, baseline_body),
            )
            for _round in range(ROUND_COUNT)
        ]
        governed_ms, baseline = map(statistics.median, zip(*rounds, strict=True))
        row = {
            "CPU ms": f"{governed_ms:.2f}",
            "Bare view": f"{baseline:.2f}",
            "Ratio": format_ratio(governed_ms, baseline),
        }
        row[f"p99 ms at {REQUESTS_PER_SECOND}/s"] = asyncio.run(
            measure_p99_ms(client, GOVERNED_PATH, ARGUMENTS)
        )
        row["Bare view's p99"] = asyncio.run(measure_p99_ms(client, BASELINE_PATH, baseline_body))
        baselines.print_table([row])


if __name__ == "__main__":
    main()
