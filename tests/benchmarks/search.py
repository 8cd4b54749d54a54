"""Measure the recall and latency of table and tool search.

    uv run python -m tests.benchmarks.search [recall] [speed]

`recall` loads Spider, sql-eval and Chinook together, and all BFCL tools. It requires TEST_DATA_DIR,
TEST_POSTGRES_URL and the embedding model. Every second database and tool is held out; the ranking
weights were tuned on the rest.
"""

import json
import os
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import django
import sqlglot

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from agentplatform.hosting.bootstrap import prepare_site  # noqa: E402
from agentplatform.llm.models import ModelProvider  # noqa: E402
from tests.benchmarks.baselines import print_table  # noqa: E402
from tests.support.databases import SourceDatabase, create_temporary_database, create_user  # noqa: E402
from tests.support.embedding_server import (  # noqa: E402
    EMBEDDING_MODEL,
    load_embedding_model,
    run_embedding_server,
)
from tests.support.prerequisites import get_dataset_path  # noqa: E402
from tools_app.access.caller import Caller, PromptRequest  # noqa: E402
from tools_app.database.models import Column, DataSource  # noqa: E402
from tools_app.database.policy import UserDataPolicy  # noqa: E402
from tools_app.database.schema_prompt import build_schema_prompt  # noqa: E402
from tools_app.definitions.providers import SchemaSpec, providers  # noqa: E402
from tools_app.execution.catalog import list_granted_tools  # noqa: E402
from tools_app.knowledge.tables import search_tables  # noqa: E402
from tools_app.knowledge.tasks import sync_vectors  # noqa: E402
from tools_app.knowledge.tool_selection import search_tools, select_tools  # noqa: E402
from tools_app.knowledge.tools import search_knowledge  # noqa: E402
from tools_app.models import Tool  # noqa: E402

TOP_K = 10


class SearchCase(NamedTuple):
    question: str
    gold: set
    held_out: bool


def read_jsonl(name):
    return [json.loads(line) for line in get_dataset_path(name).read_text("utf-8").splitlines()]


def load_databases(stack, directory):
    for path in [
        *sorted(get_dataset_path("spider").glob("*.sqlite")),
        get_dataset_path("chinook/chinook.sqlite"),
    ]:
        stack.enter_context(SourceDatabase("sqlite", f"sqlite:///{path}")).register_source(
            path.stem, "reader"
        )
    for path in sorted(get_dataset_path("sql-eval").glob("*.sql")):
        database = stack.enter_context(create_temporary_database("postgres", directory))
        database.run(path.read_text("utf-8"))
        database.register_source(path.stem, "reader")
        table_metadata = json.loads(path.with_suffix(".columns.json").read_text("utf-8"))[
            "table_metadata"
        ]
        for table, columns in table_metadata.items():
            for column in columns:
                Column.objects.filter(
                    table__source=database.source,
                    table__label__iexact=table,
                    name__iexact=column["column_name"],
                ).update(comment=column["column_description"])


def load_tools(count):
    specs = {}
    for n, tool in enumerate(islice(cycle(read_jsonl("bfcl/tools.jsonl")), count)):
        row = Tool.objects.create(name=f"{sanitize_tool_name(tool['name'])}_{n}", provider="bfcl")
        specs[row.pk] = SchemaSpec(
            name=row.name,
            description=tool["description"],
            schema=tool["parameters"],
            function=print,
            read_only=True,
        )
    providers["bfcl"] = lambda tool_ids: specs


def sanitize_tool_name(name):
    return re.sub(r"\W", "_", name)[:60]


def load_table_cases(name, field, dialect):
    questions = read_jsonl(f"{name}/questions.jsonl")
    held_out = sorted({item["db"] for item in questions})[1::2]
    for item in questions:
        query = sqlglot.parse_one(item["sql"], dialect)
        table_names = {table.name.lower() for table in query.find_all(sqlglot.exp.Table)}
        table_names -= {cte.alias.lower() for cte in query.find_all(sqlglot.exp.CTE)} | {""}
        yield SearchCase(
            item[field], {(item["db"], table) for table in table_names}, item["db"] in held_out
        )


def load_tool_cases():
    questions = read_jsonl("bfcl/questions.jsonl")
    held_out = sorted({item["tool"] for item in questions})[1::2]
    return [
        SearchCase(q["question"], {sanitize_tool_name(q["tool"])}, q["tool"] in held_out)
        for q in questions
    ]


def build_question_sets(user):
    def rank_table_names(question):
        matches = search_tables(UserDataPolicy(user), question, TOP_K)
        return {(match.table.source.name, match.table.record.name.lower()) for match in matches}

    def rank_tool_names(question):
        matches = search_tools(list_granted_tools(Caller(user, "api")), question, TOP_K)
        return {match.spec.name.rpartition("_")[0] for match in matches}

    spider = list(load_table_cases("spider", "question", "sqlite"))
    sql_eval = list(load_table_cases("sql-eval", "question", "postgres"))
    return {
        "Tables, English": (rank_table_names, spider + sql_eval),
        "of which Spider": (rank_table_names, spider),
        "of which sql-eval": (rank_table_names, sql_eval),
        "Tables, Chinese": (
            rank_table_names,
            list(load_table_cases("spider", "question_zh", "sqlite")),
        ),
        "Tools": (rank_tool_names, load_tool_cases()),
    }


@contextmanager
def enable_embeddings(embed):
    with run_embedding_server(embed) as server:
        provider = ModelProvider.objects.create(
            base_url=server.url, embedding_model=EMBEDDING_MODEL
        )
        sync_vectors()
        yield
        provider.delete()


def compute_recall_rows(sets, method):
    for name, (search, cases) in sets.items():
        results = [(case.held_out, case.gold <= search(case.question)) for case in cases]
        splits = [
            [hit for is_held_out, hit in results if is_held_out in split]
            for split in ([0], [1], [0, 1])
        ]
        yield [name, method, *(f"{statistics.mean(hits):.1%} of {len(hits)}" for hits in splits)]


def measure_recall(stack, directory):
    load_databases(stack, directory)
    load_tools(100)
    sets = build_question_sets(create_user("reader"))
    yield ["Questions", "Ranked by", "Tuning half", "Held-out half", "All"]
    yield from compute_recall_rows(sets, "keywords")
    with enable_embeddings(load_embedding_model()):
        yield from compute_recall_rows(sets, "with embeddings")


def measure_wall_ms(function):
    started = time.perf_counter()
    function()
    return (time.perf_counter() - started) * 1000


def measure_speed(stack, directory):
    """Time search over copies of Chinook's tables and BFCL's tools, with instant embeddings."""
    with SourceDatabase(
        "sqlite", f"sqlite:///{get_dataset_path('chinook/chinook.sqlite')}"
    ) as chinook:
        definitions = chinook.run("SELECT sql FROM sqlite_master WHERE type = 'table'")
        names = "|".join(n for (n,) in chinook.run("SELECT DISTINCT tbl_name FROM sqlite_master"))
    database = stack.enter_context(create_temporary_database("sqlite", directory))
    database.run("PRAGMA synchronous = OFF")
    for n, (sql,) in enumerate(islice(cycle(definitions), 2000)):
        database.run(re.sub(rf"\[({names})\]", rf"[\1_{n // len(definitions)}]", sql))
    database.register_source("large", "timed")
    load_tools(500)
    user = create_user("timed")

    def add_request(caller):
        return replace(caller, prompt_request=PromptRequest(caller.question, frozenset(), True))

    steps = {
        "Read the rights to 2,000 tables": lambda caller: UserDataPolicy(user).get_all_policies(),
        "Pick among 2,000 tables": lambda caller: build_schema_prompt(add_request(caller)),
        "Pick among 500 tools": lambda caller: select_tools(
            add_request(caller).prompt_request, list_granted_tools(caller)
        ),
        "search_knowledge over both": lambda caller: search_knowledge(caller, caller.question),
    }

    def measure_steps(method):
        for name, step in steps.items():
            questions = (f"Which customers in {n} cities had the {name}?" for n in range(21))
            first, *later = (
                measure_wall_ms(partial(step, Caller(user, "api", question=q))) for q in questions
            )
            yield [name, method, f"{first:.0f}", f"{statistics.median(later):.0f}"]

    yield ["Step", "Ranked by", "First, ms", "Later, median ms"]
    yield from measure_steps("keywords")
    with enable_embeddings(lambda text: [hash((text, n)) % 100 for n in range(384)]):
        yield from measure_steps("with embeddings")


def main():
    prepare_site()
    for name in sys.argv[1:] or ["recall", "speed"]:
        with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
            header, *rows = {"recall": measure_recall, "speed": measure_speed}[name](
                stack, directory
            )
        print_table(dict(zip(header, row, strict=True)) for row in rows)
        DataSource.objects.all().delete()
        Tool.objects.filter(provider="bfcl").delete()
        print()


if __name__ == "__main__":
    main()
