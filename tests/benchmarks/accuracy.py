"""Measure a real model's accuracy through the product, beside the same model with a bare prompt.

    uv run python -m tests.benchmarks.accuracy MODEL_URL CACHE_DIRECTORY [--held-out]

Each question is one REST turn, by a user whose role has a new role's tools and all of one database.
The bare prompt has the CREATE TABLE text and one attempt. An answer is correct if the last result
has the gold query's rows, with any extra columns. Order counts if the gold query has an ORDER BY,
and in sql-eval only for the category order_by.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

import sqlglot  # noqa: E402
from django.conf import settings  # noqa: E402
from django.contrib.auth.models import User  # noqa: E402

from agentplatform.accounts.admin.users import get_new_role_grants  # noqa: E402
from agentplatform.accounts.api_keys import create_api_key  # noqa: E402
from agentplatform.chat.conversations import get_or_create_main_assistant  # noqa: E402
from agentplatform.evaluation.comparison import are_rows_equivalent  # noqa: E402
from agentplatform.hosting.bootstrap import prepare_site  # noqa: E402
from tests.benchmarks.baselines import print_table  # noqa: E402
from tests.benchmarks.reply_cache import ReplyCache  # noqa: E402
from tests.support import databases  # noqa: E402
from tests.support.clients import Client  # noqa: E402
from tests.support.installation import Installation  # noqa: E402
from tests.support.prerequisites import get_dataset_path  # noqa: E402
from tools_app.access.grants import grant_permissions  # noqa: E402
from tools_app.database.adapters import get_adapter  # noqa: E402
from tools_app.json_values import to_json_value  # noqa: E402

TUNING_DATABASES = [
    "spider/course_teach",
    "spider/network_1",
    "spider/orchestra",
    "spider/pets_1",
    "spider/student_transcripts_tracking",
    "spider/world_1",
    "sql-eval/geography",
    "sql-eval/restaurants",
]
HELD_OUT_DATABASES = [
    "spider/battle_death",
    "spider/dog_kennels",
    "spider/museum_visit",
    "sql-eval/academic",
    "sql-eval/broker",
]
BARE_PROMPT = (
    "Write one {engine} query that answers the question. Reply with only the SQL.\n\n{ddl}"
)
NON_EMPTY_RESULT_PATTERN = re.compile(r"result=(?!.*Nothing matched)", re.S)


@contextmanager
def open_database(path):
    """Yield the data set's database `path`, and its CREATE TABLE statements."""
    if path.startswith("spider/"):
        url = f"sqlite:///{get_dataset_path(f'{path}.sqlite')}"
        with databases.SourceDatabase("sqlite", url) as database:
            rows = database.run("SELECT sql FROM sqlite_master WHERE type = 'table'")
            yield database, ";\n".join(sql for (sql,) in rows)
        return
    script = get_dataset_path(f"{path}.sql").read_text(encoding="utf-8")
    with databases.create_temporary_database("postgres", None) as database:
        database.run(script, "SET default_transaction_read_only = on")
        yield database, "\n".join(re.findall(r"CREATE TABLE .*?\);", script, re.S))


def sample_questions(path, count):
    dataset, name = path.split("/")
    lines = get_dataset_path(f"{dataset}/questions.jsonl").read_text(encoding="utf-8").splitlines()
    questions = [question for question in map(json.loads, lines) if question["db"] == name]
    random.Random(17).shuffle(questions)
    return questions[:count]


def create_client(site, database, name):
    user = User.objects.create_user(name)
    user.groups.add(role := databases.get_or_create_role(name))
    for objects in get_new_role_grants().values():
        grant_permissions(role, objects, databases.SYSTEM)
    database.register_source(name, allowed_role=name)
    return Client(site.base_url, create_api_key(user, databases.SYSTEM))


def ask_product(client, text):
    """Return the rows of the turn's last result, or None, and a description of the turn."""
    turn = client.post("chat/", json={"message": text}, timeout=None).json()
    results = [call["result"] for call in turn["tool_calls"] if call["status"] == "ok"]
    tables = [result["rows"] for result in results if isinstance(result, dict) and "rows" in result]
    calls = [
        [call["arguments"], call["error"] or call["result"].get("notes")]
        for call in turn["tool_calls"]
    ]
    return tables[-1] if tables else None, [*calls, turn["answer"], turn["error"]]


def ask_bare_prompt(cache, database, ddl, text):
    prompt = BARE_PROMPT.format(engine=get_adapter(database.url).title, ddl=ddl)
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
    reply = cache.fetch_reply({"model": "local", "messages": messages})
    sql = reply["choices"][0]["message"]["content"]
    sql = match[1] if (match := re.search(r"```(?:sql)?(.*?)(```|$)", sql, re.S)) else sql
    try:
        if not isinstance(
            sqlglot.parse_one(sql, get_adapter(database.url).dialect), sqlglot.exp.Query
        ):
            return None, sql
        return to_json_value(database.run(sql)), sql
    except Exception as error:
        return None, [sql, str(error)]


def is_correct(database, question, rows):
    gold_queries = [question["sql"], *question.get("sql_alternatives", ())]
    dialect = get_adapter(database.url).dialect
    # Many of sql-eval's gold queries sort rows that the question does not ask to have sorted.
    is_order_graded = question.get("category", "order_by") == "order_by"
    return rows is not None and any(
        are_rows_equivalent(
            to_json_value(database.run(sql)),
            rows,
            in_order=is_order_graded and bool(sqlglot.parse_one(sql, dialect).args.get("order")),
        )
        for sql in gold_queries
    )


def measure_database(site, cache, path, options):
    questions, scores = sample_questions(path, options.count), Counter()
    with open_database(path) as (database, ddl):
        client = create_client(site, database, path.partition("/")[2])
        askers = {
            "product": lambda text: ask_product(client, text),
            "bare": lambda text: ask_bare_prompt(cache, database, ddl, text),
        }
        texts = [f"{q['question']} {q.get('instructions', '')}".strip() for q in questions]
        for system in options.systems:  # One at a time: the server caches only one prompt prefix.
            with ThreadPoolExecutor(options.concurrency) as pool:
                answers = zip(questions, texts, pool.map(askers[system], texts), strict=True)
                for question, text, (rows, transcript) in answers:
                    scores[system] += (correct := is_correct(database, question, rows))
                    record = [path, system, correct, text, question["sql"], transcript]
                    print(json.dumps(record, ensure_ascii=False), file=sys.stderr, flush=True)
    return {"Database": path, "Questions": len(questions)} | {
        f"Correct, {system}": scores[system] for system in options.systems
    }


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_url")
    parser.add_argument("cache_directory", type=Path)
    parser.add_argument("--databases", nargs="+", default=TUNING_DATABASES)
    parser.add_argument(
        "--held-out", dest="databases", action="store_const", const=HELD_OUT_DATABASES
    )
    parser.add_argument("--count", type=int, default=10, help="questions for each database")
    parser.add_argument("--concurrency", type=int, default=1, help="questions asked at once")
    parser.add_argument("--systems", nargs="+", default=["product", "bare"])
    parser.add_argument(
        "--stop-at-rows",
        action="store_true",
        help="for tuning: end a turn at its first result that has rows",
    )
    return parser.parse_args()


def main():
    options = parse_options()
    cache = ReplyCache(options.model_url, options.cache_directory)
    cache.canned_reply_pattern = NON_EMPTY_RESULT_PATTERN if options.stop_at_rows else None
    prepare_site()
    get_or_create_main_assistant()
    with cache.run_server() as url, tempfile.TemporaryDirectory() as directory:
        environment = {"OPENAI_BASE_URL": url, "OPENAI_MODEL": "local"}
        site = Installation(
            Path(directory), AGENTPLATFORM_DATA_DIR=str(settings.DATA_DIR), **environment
        )
        with site.run_server("serve"):
            print_table(measure_database(site, cache, path, options) for path in options.databases)


if __name__ == "__main__":
    main()
