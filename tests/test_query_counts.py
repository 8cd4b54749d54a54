"""The query count of a tool, route or admin page must not grow with the amount of data."""

import re
import threading
from collections import Counter
from functools import partial

import pytest
from dbos import DBOS
from django.contrib.auth.models import Group
from django.db.backends.utils import CursorWrapper

from agentplatform.core import thread_pools
from agentplatform.core.db import raw_cursor
from tests.support.background_work import wait_until_idle
from tests.support.bulk_data import SiteSize, add_bulk_data
from tests.support.databases import create_temporary_database
from tests.support.prerequisites import require_pango
from tests.support.sample_requests import SampleRequests, is_successful

# The tool and table counts exceed the thresholds above which only a selection is sent to the model.
INITIAL_SIZE = SiteSize(rows=100, tables=31, tools=25, users=5, roles=1, turns=2, records=1)
# Add at least three of each, because a workflow run that races its request can add one or two
# queries.
SIZE_INCREMENT = SiteSize(rows=1000, tables=10, tools=10, users=20, roles=6, turns=5, records=3)
ROUTES_WITHOUT_QUERIES = {"GET /healthz", "GET /translations.js"}


@pytest.fixture
def count_queries(monkeypatch):
    """Return a function that counts, by table, the queries of a request and its async tasks.

    Only queries from the main thread and from background jobs are excluded, so the count does not
    depend on thread names.
    """
    tables = []
    cursor_execute = CursorWrapper._execute_with_wrappers
    driver_execute = raw_cursor.execute_sql

    def record_query(sql):
        if threading.current_thread() is not threading.main_thread() and not DBOS.workflow_id:
            tables.extend(re.findall(r'(?:FROM|INTO|UPDATE) "(\w+)"', sql)[:1])
        return sql

    def record_and_execute(cursor, sql, *arguments, **options):
        return cursor_execute(cursor, record_query(sql), *arguments, **options)

    def count_request_queries(send_request):
        wait_until_idle()
        tables.clear()
        response = send_request()
        wait_until_idle()
        assert is_successful(response), (response.url, response.text)
        return Counter(tables)

    monkeypatch.setattr(CursorWrapper, "_execute_with_wrappers", record_and_execute)
    monkeypatch.setattr(
        raw_cursor, "execute_sql", lambda sql, *values: driver_execute(record_query(sql), *values)
    )
    return count_request_queries


def find_growth(small, large):
    return {
        name: increase
        for name in small
        if max((increase := large[name] - small[name]).values(), default=0)
        >= SIZE_INCREMENT.records
    }


@pytest.mark.full
def test_query_counts_do_not_grow(example, model, count_queries, tmp_path):
    require_pango()
    samples, counts = SampleRequests(example), []
    with create_temporary_database("sqlite", tmp_path) as database:
        for size in (INITIAL_SIZE, SIZE_INCREMENT):
            add_bulk_data(database, size)
            samples.generate_activity(size)
            counts.append({})
            for name, prepare_request in samples.iter_samples():
                prepare_request()()  # Warm the caches.
                counts[-1][name] = count_queries(prepare_request())
    small, large = counts
    # Every other request authenticates, so an empty count means that its queries were not recorded.
    assert {name for name in small if not small[name]} == ROUTES_WITHOUT_QUERIES
    assert find_growth(small, large) == {}


@pytest.mark.parametrize("is_async", [False, True])
def test_n_plus_one_query_is_detected(sales, add_tool, count_queries, is_async):
    def query_each_role():
        return [role.user_set.count() for role in Group.objects.all()]

    @add_tool(read_only=True)
    async def count_members_async() -> list[int]:
        """Query on the database thread."""
        return await thread_pools.run_in_database_thread(query_each_role)

    @add_tool(read_only=True)
    def count_members() -> list[int]:
        """Query on a tool thread."""
        return query_each_role()

    send_request = partial(sales.post, f"tools/count_members{'_async' * is_async}/call/", json={})
    small = {"tool": count_queries(send_request)}
    Group.objects.bulk_create(Group(name=f"role {n}") for n in range(SIZE_INCREMENT.records))
    growth = find_growth(small, {"tool": count_queries(send_request)})
    assert growth == {"tool": {"auth_user": SIZE_INCREMENT.records}}
    assert small["tool"]["tools_app_call"] == 1  # A compiled query, which bypasses Django's cursor.
