# /// script
# requires-python = ">=3.15"
# dependencies = [
#     "agno==3.1.10",
#     "aiosqlite==0.22.1",
#     "langchain==1.7.1",
#     "langchain-openai==1.8.11",
#     "langgraph==1.3.6",
#     "langgraph-checkpoint-sqlite==3.2.0",
#     "openai[aiohttp]==3.80.0",
#     "openai-agents==0.30.0",
#     "pydantic-ai-slim[openai]==2.85.0",
#     "sqlalchemy[asyncio]==2.1.11",
# ]
# ///
"""Measure one agent turn on other Python agent frameworks and on two minimal loops.

    uv run baselines.py latency                       # sequential, zero-latency model
    uv run baselines.py load --conversations 200 2000 # concurrent, realistic model latency

The turn: 8 tools are declared; the model calls a SQLite query (20 rows), then a second tool, then
streams a 200-chunk answer. model_server.py serves the model. Frameworks store the conversation in
SQLite; the minimal loops ("sdk", "raw") keep it in memory. Each measurement runs in its own process
with a timeout. CPU time covers all its threads.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import math
import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, NoReturn

Json = dict[str, Any]
# (conversation id, user message) -> the answer's text deltas
TurnFunction = Callable[[str, str], AsyncIterator[str]]

NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}

# The workload

MODEL = "scripted"
SYSTEM_PROMPT = "You are a sales assistant. Use the tools to answer questions about customers."
QUESTION = "Who are our 20 best customers? Save a note about them."
SQL = "SELECT id, name, email, total FROM customers ORDER BY total DESC LIMIT 20"
ANSWER = "".join(f"w{i:03d} " for i in range(199)) + "done."
QUERY_STEP = {"tool_calls": [{"name": "run_query", "arguments": {"sql": SQL}}]}
NOTE_STEP = {"tool_calls": [{"name": "save_note", "arguments": {"title": "Top", "body": "20"}}]}
SCRIPT = [QUERY_STEP, NOTE_STEP, {"text": ANSWER, "chunks": 200}]
# History is built from real turns of four messages each: user, call, result, answer.
HISTORY_TURN_SCRIPT = json.dumps({"script": [QUERY_STEP, {"text": "Here are the best customers."}]})
HISTORY_SIZES = (0, 40)

CUSTOMER_DATABASE = sqlite3.connect(":memory:", check_same_thread=False)
CUSTOMER_DATABASE.execute("CREATE TABLE customers (id INTEGER PRIMARY KEY, name, email, total)")
CUSTOMER_DATABASE.executemany(
    "INSERT INTO customers VALUES (?, ?, ?, ?)",
    [(i, f"Customer {i}", f"c{i}@example.com", i * 12.5) for i in range(1, 101)],
)


async def run_query(sql: str) -> str:
    """Run a read-only SQL query and return its rows."""
    return json.dumps(CUSTOMER_DATABASE.execute(sql).fetchall())


async def save_note(title: str, body: str) -> str:
    """Save a note for the current user."""
    return f"Saved note {title} ({body})."


async def list_tables(schema: str) -> str:
    """List the tables of a database schema."""
    raise NotImplementedError


async def describe_table(table: str) -> str:
    """Describe the columns of a table."""
    raise NotImplementedError


async def send_email(to: str, subject: str, body: str) -> str:
    """Send an email to one recipient."""
    raise NotImplementedError


async def search_documents(query: str, folder: str) -> str:
    """Search the documents of a folder."""
    raise NotImplementedError


async def read_file(path: str) -> str:
    """Read a stored text file."""
    raise NotImplementedError


async def create_task(title: str, assignee: str, due: str) -> str:
    """Create a task and assign it to a colleague."""
    raise NotImplementedError


TOOLS: list[Callable[..., Awaitable[str]]] = [
    run_query,
    save_note,
    list_tables,
    describe_table,
    send_email,
    search_documents,
    read_file,
    create_task,
]
TOOLS_BY_NAME = {tool.__name__: tool for tool in TOOLS}
TOOL_SCHEMAS = [
    {
        "type": "function",
        "function": {
            "name": tool.__name__,
            "description": tool.__doc__,
            "parameters": {
                "type": "object",
                "properties": {name: {"type": "string"} for name in signature(tool).parameters},
                "required": list(signature(tool).parameters),
            },
        },
    }
    for tool in TOOLS
]

# The baselines. Each imports its framework locally, so that memory is measured separately.


@dataclass(frozen=True)
class BaselineConfig:
    url: str
    database: str
    transport: str

    def create_http_client(self) -> Any:
        from openai import DefaultAioHttpClient

        return DefaultAioHttpClient() if self.transport == "aiohttp" else None

    def create_client(self) -> Any:
        from openai import AsyncOpenAI

        return AsyncOpenAI(
            base_url=self.url, api_key="unused", http_client=self.create_http_client()
        )


async def build_minimal_loop(config: BaselineConfig, *, raw: bool) -> TurnFunction:
    """Build a lower bound with no validation or persistence.

    With `raw`, parse the stream directly instead of building the SDK's chunk objects.
    """
    from pydantic_core import from_json

    completions = config.create_client().chat.completions
    options = {"model": MODEL, "tools": TOOL_SCHEMAS, "stream": True}
    histories: dict[str, list[Json]] = defaultdict(
        lambda: [{"role": "system", "content": SYSTEM_PROMPT}]
    )

    async def stream_sdk_deltas(
        messages: list[Json],
    ) -> AsyncIterator[tuple[str | None, list[Json]]]:
        async for chunk in await completions.create(messages=messages, **options):
            delta = chunk.choices[0].delta
            yield delta.content, [call.to_dict() for call in delta.tool_calls or ()]

    async def stream_raw_deltas(
        messages: list[Json],
    ) -> AsyncIterator[tuple[str | None, list[Json]]]:
        request = completions.with_streaming_response.create(messages=messages, **options)
        async with request as response:
            async for line in response.iter_lines():
                if line.startswith("data: {"):
                    delta = from_json(line[6:])["choices"][0]["delta"]
                    yield delta.get("content"), delta.get("tool_calls", [])

    stream_deltas = stream_raw_deltas if raw else stream_sdk_deltas

    async def run_turn(conversation: str, prompt: str) -> AsyncIterator[str]:
        messages = histories[conversation]
        messages.append({"role": "user", "content": prompt})
        while True:
            text: list[str] = []
            calls: dict[int, Json] = {}
            async for content, fragments in stream_deltas(messages):
                if content:
                    text.append(content)
                    yield content
                for fragment in fragments:
                    if (index := fragment.pop("index")) in calls:
                        calls[index]["function"]["arguments"] += fragment["function"]["arguments"]
                    else:
                        calls[index] = fragment
            if not calls:
                messages.append({"role": "assistant", "content": "".join(text)})
                return
            messages.append({"role": "assistant", "tool_calls": list(calls.values())})
            for call in calls.values():
                tool = TOOLS_BY_NAME[call["function"]["name"]]
                result = await tool(**from_json(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return run_turn


async def build_langchain_turn(config: BaselineConfig) -> TurnFunction:
    import aiosqlite
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from pydantic import SecretStr

    model = ChatOpenAI(
        model=MODEL,
        base_url=config.url,
        api_key=SecretStr("unused"),
        use_responses_api=False,
        http_async_client=config.create_http_client(),
    )
    saver = AsyncSqliteSaver(await aiosqlite.connect(config.database))
    agent: Any = create_agent(model, TOOLS, system_prompt=SYSTEM_PROMPT, checkpointer=saver)

    async def run_turn(conversation: str, prompt: str) -> AsyncIterator[str]:
        async for chunk, metadata in agent.astream(
            {"messages": [{"role": "user", "content": prompt}]},
            {"configurable": {"thread_id": conversation}},
            stream_mode="messages",
        ):
            if metadata["langgraph_node"] == "model" and chunk.content:
                yield chunk.content

    return run_turn


async def build_pydantic_ai_turn(config: BaselineConfig) -> TurnFunction:
    """Store messages as Pydantic AI's chat example does: one JSON row per turn, on one thread."""
    import pydantic_ai as ai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=config.create_client()))
    agent = ai.Agent(model, instructions=SYSTEM_PROMPT, tools=TOOLS)
    db = sqlite3.connect(config.database, isolation_level=None, check_same_thread=False)
    db.executescript(
        "PRAGMA journal_mode=WAL; CREATE TABLE turns (conversation, messages);"
        "CREATE INDEX by_conversation ON turns (conversation);"
    )
    executor = ThreadPoolExecutor(1)

    async def execute(sql: str, *values: object) -> list[Any]:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(executor, lambda: db.execute(sql, values).fetchall())

    async def run_turn(conversation: str, prompt: str) -> AsyncIterator[str]:
        select = "SELECT messages FROM turns WHERE conversation = ? ORDER BY rowid"
        rows = await execute(select, conversation)
        history = [m for (row,) in rows for m in ai.ModelMessagesTypeAdapter.validate_json(row)]
        async with agent.run_stream_events(prompt, message_history=history) as events:
            async for event in events:
                match event:
                    case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                        yield text
                    case ai.PartStartEvent(part=ai.TextPart(content=text)):
                        yield text
                    case ai.AgentRunResultEvent(result=result):
                        new_messages = result.new_messages_json()
                        await execute("INSERT INTO turns VALUES (?, ?)", conversation, new_messages)

    return run_turn


async def build_openai_agents_turn(config: BaselineConfig) -> TurnFunction:
    import agents

    agents.set_tracing_disabled(True)
    agent = agents.Agent(
        name="assistant",
        instructions=SYSTEM_PROMPT,
        model=agents.OpenAIChatCompletionsModel(MODEL, config.create_client()),
        tools=[agents.function_tool(tool) for tool in TOOLS],
    )

    async def run_turn(conversation: str, prompt: str) -> AsyncIterator[str]:
        with contextlib.closing(agents.SQLiteSession(conversation, config.database)) as session:
            async for event in agents.Runner.run_streamed(
                agent, prompt, session=session
            ).stream_events():
                if (
                    event.type == "raw_response_event"
                    and event.data.type == "response.output_text.delta"
                ):
                    yield event.data.delta

    return run_turn


async def build_agno_turn(config: BaselineConfig, *, async_db: bool) -> TurnFunction:
    from agno.agent import Agent
    from agno.db.sqlite import AsyncSqliteDb, SqliteDb
    from agno.models.openai import OpenAIChat
    from agno.run.agent import RunContentEvent, RunErrorEvent

    agent = Agent(
        model=OpenAIChat(id=MODEL, api_key="unused", async_client=config.create_client()),
        instructions=SYSTEM_PROMPT,
        tools=list(TOOLS),
        db=(AsyncSqliteDb if async_db else SqliteDb)(db_file=config.database),
        add_history_to_context=True,
        num_history_runs=max(HISTORY_SIZES),  # The default would drop most of the history.
        telemetry=False,
    )

    async def run_turn(conversation: str, prompt: str) -> AsyncIterator[str]:
        async for event in agent.arun(prompt, session_id=conversation, stream=True):
            if isinstance(event, RunErrorEvent):
                raise RuntimeError(event.content)
            if isinstance(event, RunContentEvent) and event.content:
                yield event.content

    return run_turn


PEERS: dict[str, Callable[[BaselineConfig], Awaitable[TurnFunction]]] = {
    "raw": partial(build_minimal_loop, raw=True),
    "sdk": partial(build_minimal_loop, raw=False),
    "agno": partial(build_agno_turn, async_db=False),
    "agno-async-db": partial(build_agno_turn, async_db=True),
    "pydantic-ai": build_pydantic_ai_turn,
    "openai-agents": build_openai_agents_turn,
    "langchain": build_langchain_turn,
}

# Measurement, in the worker process


class WrongResultError(Exception):
    """The turn finished without performing the measured workload."""


def call_control_route(url: str, path: str, method: str = "GET") -> Any:
    """Call a control route of the model server, such as /stats, and return the parsed JSON."""
    request = urllib.request.Request(url.removesuffix("/v1") + path, method=method)
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response)


def check_last_request(url: str, history_size: int) -> None:
    """Check that the model received the history, every tool and both tool results."""
    request = call_control_route(url, "/requests")[-1]
    messages = [m for m in request["messages"] if m["role"] not in ("system", "developer")]
    if len(messages) != history_size + 5 or len(request["tools"]) != len(TOOLS):
        raise WrongResultError(f"sent {len(messages)} messages and {len(request['tools'])} tools")
    rows, note = str(messages[-3]["content"]), str(messages[-1]["content"])
    if rows.count("example.com") != 20 or "Saved note Top (20)." not in note:
        raise WrongResultError("a tool result did not reach the model")


def compute_added_latency_ms(url: str, first_text_times: list[float]) -> float:
    """Return the mean time to first text, minus the model server's own delay."""
    return (
        (sum(first_text_times) - call_control_route(url, "/stats")["seconds_before_text"])
        * 1000
        / len(first_text_times)
    )


async def time_turn(
    run_turn: TurnFunction, conversation: str, first_text_times: list[float] | None = None
) -> float:
    """Run the turn, check that the complete answer was streamed, and return milliseconds."""
    start, deltas = time.perf_counter(), []
    async for delta in run_turn(conversation, QUESTION):
        if first_text_times is not None and not deltas:
            first_text_times.append(time.perf_counter() - start)
        deltas.append(delta)
    if "".join(deltas) != ANSWER or len(deltas) < 200:
        raise WrongResultError("the streamed answer is incomplete")
    return (time.perf_counter() - start) * 1000


def report_and_exit(result: Json) -> NoReturn:
    """Print `result` and exit immediately; cancelling thousands of turns can take minutes."""
    print(json.dumps(result), flush=True)
    os._exit(0)


async def measure_latency(run_turn: TurnFunction, args: argparse.Namespace) -> NoReturn:
    result: Json = {}
    for history_size in HISTORY_SIZES:
        conversations = [f"h{history_size}-{i}" for i in range(args.turns)]
        for conversation in conversations:
            for _ in range(history_size // 4):
                async for _ in run_turn(conversation, HISTORY_TURN_SCRIPT):
                    pass
        gc.collect()
        samples = result[str(history_size)] = {"cpu": [], "wall": []}
        for conversation in conversations:
            start = time.process_time()
            samples["wall"].append(await time_turn(run_turn, conversation))
            samples["cpu"].append((time.process_time() - start) * 1000)
            check_last_request(args.url, history_size)
    report_and_exit(result)


async def measure_load(run_turn: TurnFunction, args: argparse.Namespace) -> NoReturn:
    """Run one turn per conversation, with start times spread over one second."""
    count: int = args.conversations[0]
    latencies: list[float] = []
    first_text_times: list[float] = []
    errors: Counter[str] = Counter()

    async def run_conversation(index: int) -> None:
        await asyncio.sleep(index / count)
        try:
            latencies.append(await time_turn(run_turn, f"c{index}", first_text_times))
        except Exception as error:
            errors[type(error).__name__] += 1

    def report_results() -> NoReturn:
        elapsed, cpu = time.perf_counter() - start, time.process_time() - cpu_start
        done, failed = sorted(latencies), dict(errors)
        unfinished = count - len(done) - sum(failed.values())
        rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        server_stats = call_control_route(args.url, "/stats")
        is_complete = bool(done) and not unfinished  # Partial figures would mislead.
        report_and_exit(
            {
                "done": len(done),
                "errors": failed or 0,
                "unfinished": unfinished,
                "seconds": elapsed,
                "turns/s": len(done) / elapsed,
                "p99 s": done[math.ceil(len(done) * 0.99) - 1] / 1000 if is_complete else None,
                "CPU ms/turn": cpu * 1000 / len(done) if is_complete else None,
                "added ms": compute_added_latency_ms(args.url, first_text_times)
                if is_complete
                else None,
                "CPU s": cpu,
                "peak RSS MB": rss // (2**20 if sys.platform == "darwin" else 2**10),
                "model calls": server_stats["requests"],
                "model CPU s": server_stats["cpu_seconds"],
            }
        )

    call_control_route(args.url, "/reset", "POST")
    start, cpu_start = time.perf_counter(), time.process_time()
    # An asyncio timer on a saturated event loop would fire too late.
    timer = threading.Timer(args.limit, report_results)
    timer.start()
    await asyncio.gather(*map(run_conversation, range(count)))
    timer.cancel()
    report_results()


def raise_open_file_limit() -> None:
    with contextlib.suppress(ValueError, OSError):
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


async def run_measurement(args: argparse.Namespace) -> None:
    raise_open_file_limit()
    try:
        run_turn = await PEERS[args.peers[0]](
            BaselineConfig(args.url, args.database, args.transport)
        )
        for index in range(3 if args.mode == "latency" else 1):
            await time_turn(run_turn, f"warm-up-{index}")
            check_last_request(args.url, 0)
        await (measure_latency if args.mode == "latency" else measure_load)(run_turn, args)
    except Exception as error:
        report_and_exit({"failed": repr(error)})


# Orchestration, in the parent process


@contextlib.contextmanager
def run_model_server(first_token_ms: float = 0, chunk_ms: float = 0) -> Iterator[str]:
    """Run model_server.py with the benchmark's script and yield its base URL."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as script:
        json.dump({"script": SCRIPT}, script)
        script.flush()
        program = Path(__file__).resolve().parents[1] / "support" / "model_server.py"
        command = [sys.executable, str(program), script.name]
        command += ["--port=0", f"--first-token-ms={first_token_ms}", f"--chunk-ms={chunk_ms}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                yield process.stdout.readline().strip()
            finally:
                process.terminate()


def run_worker(args: argparse.Namespace, peer: str, url: str, conversations: int = 1) -> Json:
    environment = {**os.environ, **NO_TELEMETRY, "OPENAI_BASE_URL": url, "no_proxy": "127.0.0.1"}
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, __file__, args.mode, f"--peers={peer}", f"--url={url}"]
        command += [f"--database={directory}/peer.db", f"--conversations={conversations}"]
        command += [f"--{name}={getattr(args, name)}" for name in ("turns", "limit", "transport")]
        try:
            run = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=args.limit + 60
            )
        except subprocess.TimeoutExpired:
            return {"failed": "timed out"}
    if run.returncode:
        return {"failed": f"exit {run.returncode}: {run.stderr[-300:]!r}"}
    # Some frameworks log to standard output; the result is the last JSON line.
    lines = [line for line in run.stdout.splitlines() if line.startswith('{"')]
    result: Json = json.loads(lines[-1])
    return result


def run_latency(args: argparse.Namespace) -> Iterator[Json]:
    """Interleave the baselines in each round, so that background load affects them equally."""
    runs: dict[str, list[Json]] = defaultdict(list)
    with run_model_server() as url:
        for _ in range(args.rounds):
            for peer in args.peers:
                runs[peer].append(run_worker(args, peer, url))
    for peer, rounds in runs.items():
        if failures := [run for run in rounds if "failed" in run]:
            yield {"peer": peer, **failures[0]}
            continue
        for history_size in map(str, HISTORY_SIZES):
            cpu = [statistics.mean(run[history_size]["cpu"]) for run in rounds]
            wall = [sample for run in rounds for sample in run[history_size]["wall"]]
            yield {
                "peer": peer,
                "history": history_size,
                "CPU ms/turn": statistics.median(cpu),
                "best round": min(cpu),
                "worst round": max(cpu),
                "p50 ms": statistics.median(wall),
            }


def run_load(args: argparse.Namespace) -> Iterator[Json]:
    for count in args.conversations:
        for peer in args.peers:
            with run_model_server(args.first_token_ms, args.chunk_ms) as url:
                yield {"peer": peer, "conversations": count, **run_worker(args, peer, url, count)}


def print_table(rows: Iterable[Json]) -> bool:
    """Print rows as Markdown as they arrive; return whether every measurement ran."""
    columns: list[str] = []
    succeeded = True
    for row in rows:
        if "failed" in row:
            print(f"{row['peer']} failed: {row['failed']}", file=sys.stderr)
            succeeded = False
            continue
        if not columns:
            columns = list(row)
            print("\n|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
        values = ("-" if value is None else value for value in row.values())
        cells = (f"{value:.1f}" if isinstance(value, float) else str(value) for value in values)
        print("|", " | ".join(cells), "|", flush=True)
    return succeeded


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("mode", choices=["latency", "load"])
    add("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    add("--transport", choices=["default", "aiohttp"], default="default", help="SDK HTTP client")
    add("--limit", type=float, default=120, help="timeout in seconds, plus 60 to start")
    add("--rounds", type=int, default=3, help="latency: processes per peer")
    add("--turns", type=int, default=10, help="latency: turns per round and history size")
    add("--conversations", type=int, nargs="+", default=[200, 2000], help="load: concurrency")
    add("--first-token-ms", type=float, default=400, help="load: delay before each model reply")
    add("--chunk-ms", type=float, default=10, help="load: delay between chunks")
    add("--url", help=argparse.SUPPRESS)  # These two are passed only to a worker process.
    add("--database", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.url:
        asyncio.run(run_measurement(args))
    elif not print_table(run_latency(args) if args.mode == "latency" else run_load(args)):
        sys.exit(1)


if __name__ == "__main__":
    main()
