import pytest

from tests.support.databases import ENGINES, create_temporary_database, create_user
from tools_app.access.caller import Caller
from tools_app.definitions.registry import registry
from tools_app.exceptions import ToolError
from tools_app.json_values import to_json_value


@pytest.fixture(params=ENGINES)
def company_db(request, site, tmp_path):
    with create_temporary_database(request.param, tmp_path) as database:
        yield database


@pytest.fixture
def kim_client(site):
    """An API client for a user who has every tool. Tests grant data access to the role `kim`."""
    create_user("kim", region="east")
    return site.create_api_client("kim")


def make_filter(column, op, value):
    return {"column": column, "op": op, "value": value}


def query_rows(client, table, *filters, **arguments):
    return client.get_tool_result("query_records", table=table, filters=filters, **arguments)[
        "rows"
    ]


def query_ids(client, table, *filters, **arguments):
    return [row[0] for row in query_rows(client, table, *filters, **arguments)]


def query_aggregates(client, table, *measures, **arguments):
    return client.get_tool_result("aggregate_records", table=table, measures=measures, **arguments)[
        "rows"
    ]


def run_sql_rows(client, sql):
    return client.get_tool_result("run_sql", sql=sql)["rows"]


def call_directly(user, tool, **arguments):
    """Call a tool's function without the executor. Return its JSON rows, or its `ToolError`."""
    spec = registry[tool]
    try:
        result = spec.function(**spec.bind_arguments(Caller(user, "api"), arguments))
    except ToolError as error:
        return error
    return [to_json_value(row[: len(result.columns)]) for row in result.rows]


def on_engines(*engines):
    return pytest.mark.parametrize("company_db", engines, indirect=True)
