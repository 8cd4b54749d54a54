"""Measure server CPU time per chat turn with a zero-latency model, compared with Agno.

The turn is the one in baselines.py: eight tools, a query that returns 20 rows, a second tool call,
then an answer in 200 chunks. The platform runs it as `sales_east` with default settings, which
includes authentication, grants, a row filter, a mask, the audit log and persistence. Agno has only
persistence.
"""

import contextlib
import json
import statistics
from collections import defaultdict
from functools import partial

from tests.benchmarks import baselines
from tests.benchmarks.site import (
    format_ratio,
    measure_cpu_ms,
    restrict_sales_tools,
    run_baseline,
    run_demo_site,
)
from tests.support.clients import extract_text, extract_tool_calls
from tests.support.model import make_text_reply, make_tool_call_reply

ROUND_COUNT, TURN_COUNT = 5, 40
TOOLS = ["query_records", "send_email", "current_time", "calculate"]
TOOLS += ["bench_save_note", "bench_list_tables", "bench_search_documents", "bench_create_task"]
QUERY_STEP = make_tool_call_reply(
    "query_records",
    table="customers",
    columns=["id", "name", "email", "phone"],
    order_by=["name desc"],
    limit=20,
)
NOTE_STEP = make_tool_call_reply("bench_save_note", title="Top", body="20")
TURN_SCRIPT = json.dumps(
    {"script": [QUERY_STEP, NOTE_STEP, make_text_reply(baselines.ANSWER, chunks=200)]}
)
HISTORY_TURN_SCRIPT = json.dumps(
    {"script": [QUERY_STEP, make_text_reply("Here are the best customers.")]}
)


@contextlib.contextmanager
def run_platform(model_url):
    with run_demo_site(model_url) as site:
        restrict_sales_tools(site, *TOOLS)
        yield site


def check_turn(text, tool_calls):
    query, note = tool_calls
    assert (text, len(query["result"]["rows"]), note["status"]) == (baselines.ANSWER, 20, "ok")


def run_websocket_turn(socket, conversation):
    events = socket.send_message(TURN_SCRIPT, conversation=conversation)
    check_turn(extract_text(events), extract_tool_calls(events))


def run_rest_turn(client, conversation):
    response = client.send_message(TURN_SCRIPT, conversation=conversation)
    check_turn(response["answer"], response["tool_calls"])


def measure_turn_cpu_ms(site, model_url, client, run_turn, history_size):
    conversations = [None] * TURN_COUNT
    for index in range(TURN_COUNT):
        for _turn in range(history_size // 4):
            response = client.send_message(HISTORY_TURN_SCRIPT, conversation=conversations[index])
            conversations[index] = response["conversation"]
    cpu_ms_per_turn = measure_cpu_ms(site, lambda index: run_turn(conversations[index]), TURN_COUNT)
    baselines.check_last_request(model_url, history_size)
    return cpu_ms_per_turn


def main():
    samples = defaultdict(list)
    with baselines.run_model_server() as url, run_platform(url) as site:
        api_client = site.create_api_client("sales_east")
        session_client = site.create_session_client("sales_east")
        for _round in range(ROUND_COUNT):
            with session_client.open_socket() as socket:
                interfaces = {
                    "Websocket": partial(run_websocket_turn, socket),
                    "REST": partial(run_rest_turn, api_client),
                }
                for name, run_turn in interfaces.items():
                    for _warm_up in range(3):
                        run_turn(None)
                    for history_size in baselines.HISTORY_SIZES:
                        samples[name, history_size].append(
                            measure_turn_cpu_ms(site, url, api_client, run_turn, history_size)
                        )
            for transport in ("default", "aiohttp"):
                for row in run_baseline(
                    "agno", "latency", "--rounds=1", f"--transport={transport}"
                ):
                    samples[transport, int(row["history"])].append(float(row["CPU ms/turn"]))

    median_cpu_ms = {group: statistics.median(values) for group, values in samples.items()}
    baselines.print_table(
        {
            "Interface": name,
            "Earlier messages": history_size,
            "CPU ms": median_cpu_ms[name, history_size],
            "Agno": median_cpu_ms["default", history_size],
            "Ratio": format_ratio(
                median_cpu_ms[name, history_size], median_cpu_ms["default", history_size]
            ),
            "Agno with aiohttp": median_cpu_ms["aiohttp", history_size],
            "Ratio to that": format_ratio(
                median_cpu_ms[name, history_size], median_cpu_ms["aiohttp", history_size]
            ),
        }
        for name in interfaces
        for history_size in baselines.HISTORY_SIZES
    )


if __name__ == "__main__":
    main()
