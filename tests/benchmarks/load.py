"""Run the same turn in many concurrent conversations with a slow model, compared with Agno.

The model waits 400 ms before each reply and 10 ms between chunks. The turns start within one
second, each on its own authenticated websocket. "Floor" is the minimal OpenAI SDK loop in
baselines.py, which has no server, access checks or persistence.
"""

import asyncio
import contextlib
import json
import statistics
import time

import aiohttp
import psutil

from tests.benchmarks import baselines, turn
from tests.benchmarks.site import format_ratio, get_cpu_seconds, run_baseline
from tests.support.clients import extract_text, extract_tool_calls

MODEL_DELAYS_MS = (400, 10)
LOW_CONCURRENCY, ROUNDS_BY_CONCURRENCY, IDLE_SOCKET_COUNT = 5, {200: 3, 2000: 1}, 2000
ROUND_COUNT = 5


@contextlib.asynccontextmanager
async def open_sockets(client, count):
    headers = {"Origin": client.base_url, "Cookie": f"sessionid={client.cookies['sessionid']}"}
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(headers=headers, connector=connector) as session:
        yield [await session.ws_connect(f"{client.base_url}/ws/chat/") for _ in range(count)]


async def run_turn(socket, delay):
    """Return the seconds until the first text event, or None if the turn failed."""
    await asyncio.sleep(delay)
    start, first_text_time, events = time.perf_counter(), None, []
    await socket.send_json({"kind": "ask", "message": turn.TURN_SCRIPT})
    async for message in socket:
        events.append(event := json.loads(message.data))
        if event["kind"] == "text" and not first_text_time:
            first_text_time = time.perf_counter() - start
        if event["kind"] == "error" or event.get("status", "running") != "running":
            break
    with contextlib.suppress(AssertionError, ValueError, TypeError):
        turn.check_turn(extract_text(events), extract_tool_calls(events))
        return first_text_time


async def measure_load(site, model_url, client, count):
    process, rss_samples = psutil.Process(site.process.pid), []
    async with open_sockets(client, count) as websockets:
        baselines.call_control_route(model_url, "/reset", "POST")
        start, cpu = time.perf_counter(), get_cpu_seconds(site)
        turns = asyncio.gather(*(run_turn(s, index / count) for index, s in enumerate(websockets)))
        while not turns.done():
            rss_samples.append(process.memory_info().rss / 2**20)
            await asyncio.wait([turns], timeout=0.2)
        elapsed, cpu = time.perf_counter() - start, get_cpu_seconds(site) - cpu
    first_text_times = list(filter(None, turns.result()))
    return {
        "errors": count - len(first_text_times),
        "turns/s": len(first_text_times) / elapsed,
        "CPU ms/turn": cpu * 1000 / count,
        "added ms": baselines.compute_added_latency_ms(model_url, first_text_times),
        "peak RSS MB": max(rss_samples),
    }


def compare_with_baselines(site, model_url, client, count, round_count, *metric_names):
    runs = {"Here": [], "Agno": [], "Floor": []}
    options = "load", f"--conversations={count}", "--limit=300"
    for _round in range(round_count):
        runs["Here"].append(asyncio.run(measure_load(site, model_url, client, count)))
        runs["Agno"] += run_baseline("agno", *options)
        runs["Floor"] += run_baseline("raw", *options, "--transport=aiohttp")
    for name in metric_names:
        row = {
            system: statistics.median(float(run[name]) for run in runs[system]) for system in runs
        }
        row["Ratio"] = format_ratio(row["Here"], row["Agno"])
        row["The floor's ratio"] = format_ratio(row["Floor"], row["Agno"])
        error_count = sum(run["errors"] for run in runs["Here"])
        yield {"Conversations": count, "Figure": name, **row, "Errors": error_count}


async def measure_with_idle_sockets(site, model_url, client, idle_count):
    """Measure with `idle_count` extra open sockets, long enough to span one ping interval."""

    async def answer_pings(socket):
        async for _message in socket:
            pass

    async with open_sockets(client, idle_count) as websockets:
        ping_tasks = asyncio.gather(*map(answer_pings, websockets))
        runs = [
            await measure_load(site, model_url, client, min(ROUNDS_BY_CONCURRENCY))
            for _round in range(ROUND_COUNT)
        ]
        ping_tasks.cancel()
        await asyncio.gather(ping_tasks, return_exceptions=True)
    means = {name: statistics.mean(run[name] for run in runs) for name in runs[0]}
    return {"Idle sockets": idle_count} | {
        n: means[n] for n in ("turns/s", "CPU ms/turn", "errors")
    }


def main():
    baselines.raise_open_file_limit()
    with baselines.run_model_server(*MODEL_DELAYS_MS) as url, turn.run_platform(url) as site:
        target = site, url, site.create_session_client("sales_east")
        asyncio.run(measure_load(*target, LOW_CONCURRENCY))  # Warm-up.
        comparisons = [
            compare_with_baselines(*target, LOW_CONCURRENCY, ROUND_COUNT, "CPU ms/turn", "added ms")
        ]
        comparisons += [
            compare_with_baselines(*target, *load_level, "turns/s", "peak RSS MB")
            for load_level in ROUNDS_BY_CONCURRENCY.items()
        ]
        baselines.print_table(row for rows in comparisons for row in rows)
        baselines.print_table(
            asyncio.run(measure_with_idle_sockets(*target, idle_count))
            for idle_count in (0, IDLE_SOCKET_COUNT)
        )


if __name__ == "__main__":
    main()
