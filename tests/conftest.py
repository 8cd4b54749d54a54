"""Shared fixtures. Most tests run Daphne in a thread so that they can also query its database."""

import asyncio
import gc
import os
import queue
import threading
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import pytest
from daphne.server import twisted_loop
from django.contrib.auth.models import Group, User
from django.core.cache import cache
from django.db import connection, connections

from agentplatform.accounts.api_keys import create_api_key
from agentplatform.cli import GC_THRESHOLD
from agentplatform.core import task_engine
from agentplatform.demo import loader
from agentplatform.hosting.server import DaphneServer
from agentplatform.llm.client import close_clients
from audit_app.models import AuditEntry
from audit_app.recording import Actor
from tests.support.background_work import run_periodic_tasks, wait_until_idle
from tests.support.clients import Client
from tests.support.migrated_database import get_migrated_database
from tests.support.model import ScriptedModel
from tests.support.smtp import MailServer
from tests.support.snapshots import Snapshot
from tools_app.access.grants import grant_permissions
from tools_app.definitions.registry import registry, tool
from tools_app.execution.catalog import discover_tools
from tools_app.models import Tool

EXAMPLE_COUNT = int(os.environ.get("TEST_EXAMPLES", 100))  # Scales every randomized test.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=EXAMPLE_COUNT,
)
hypothesis.settings.load_profile("seeded")

MAX_WORKERS = 8
SYSTEM = Actor.for_system()
PASSWORD = "a password for tests"


def pytest_collection_finish():
    """Tune the garbage collector as the server does."""
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)


def pytest_xdist_auto_num_workers():
    """Use an extra worker, because tests spend part of their time blocked on I/O."""
    return min(os.process_cpu_count() + 1, MAX_WORKERS)


@pytest.fixture(scope="session")
def django_db_keepdb(django_db_modify_db_settings):
    """On SQLite, have pytest-django reuse a copy of the cached, migrated database."""
    if is_sqlite := connection.vendor == "sqlite":
        Path(connection.settings_dict["TEST"]["NAME"]).write_bytes(get_migrated_database())
    return is_sqlite


@pytest.fixture(scope="session")
def snapshots(django_db_setup, django_db_blocker, tmp_path_factory):
    """Snapshots of the empty site and of the demo site, built once per xdist worker."""
    with django_db_blocker.unblock():
        empty = Snapshot(tmp_path_factory.mktemp("empty"))
        discover_tools()
        loader.load_demo(SYSTEM)
        example = Snapshot(tmp_path_factory.mktemp("example"))
        empty.restore()
    return SimpleNamespace(empty=empty, example=example)


@pytest.fixture
def transactional_db(request, snapshots, django_db_blocker):
    """Override pytest-django's fixture, which flushes every table and recreates permissions."""
    with django_db_blocker.unblock():
        # Restore here, not in `example`, so that rows created by an earlier fixture are not
        # overwritten.
        if "example" in request.fixturenames:
            snapshots.example.restore()
        yield
        snapshots.empty.restore()
        connections.close_all()


@pytest.fixture(scope="session")
def daphne(django_db_setup, django_db_blocker):
    ports = queue.Queue()
    server = DaphneServer("127.0.0.1", 0, ports.put, signal_handlers=False)
    threading.Thread(target=server.run, name="daphne", daemon=True).start()
    with django_db_blocker.unblock():
        task_engine.start_engine()  # Tests run the periodic tasks themselves.
    yield f"http://127.0.0.1:{ports.get(timeout=30)}"
    task_engine.stop_engine()
    asyncio.run_coroutine_threadsafe(close_clients(), twisted_loop).result()


class Site:
    def __init__(self, base_url):
        self.base_url = base_url

    def create_api_client(self, username):
        return Client(self.base_url, create_api_key(User.objects.get(username=username), SYSTEM))

    def create_session_client(self, username):
        user = User.objects.get(username=username)
        if not user.check_password(PASSWORD):
            user.set_password(PASSWORD)
            user.save()
        return Client(self.base_url).authenticate(username, PASSWORD)

    def run_periodic_tasks(self):
        run_periodic_tasks()

    def get_audit_trail(self, trace_id):
        entries = AuditEntry.objects.filter(trace_id=trace_id).order_by("id")
        return [f"{entry.action} {entry.outcome}".strip() for entry in entries]


@pytest.fixture
def site(daphne, transactional_db):
    """A running site with no demo data."""
    discover_tools()
    yield Site(daphne)
    wait_until_idle()
    cache.clear()


@pytest.fixture
def example(site):
    """A running site with the demo data loaded."""
    assert loader.is_loaded(), "request `example` as an argument, not with getfixturevalue()"
    return site


@pytest.fixture
def sales(example):
    return example.create_api_client("sales_east")


@pytest.fixture
def finance(example):
    return example.create_api_client("finance")


@pytest.fixture
def admin(example):
    return example.create_session_client("admin")


@pytest.fixture(scope="session")
def model_server():
    return ScriptedModel()


@pytest.fixture
def model(model_server, settings):
    settings.OPENAI_BASE_URL, settings.OPENAI_MODEL = model_server.url, "scripted"
    model_server.set_script()
    model_server.reset()
    return model_server


@pytest.fixture
def smtp(settings):
    with MailServer() as server:
        settings.EMAIL_URL = server.url
        yield server


@pytest.fixture
def add_tool(example):
    """Like `@tool`, but it also grants the tool to Sales, and unregisters it on teardown."""
    original_registry = dict(registry)

    def make_decorator(**options):
        def register_tool(function):
            tool(**options)(function)
            discover_tools()
            tool_queryset = Tool.objects.filter(name=options.get("name", function.__name__))
            grant_permissions(Group.objects.get(name="Sales"), tool_queryset, SYSTEM)
            return function

        return register_tool

    yield make_decorator
    registry.clear()
    registry.update(original_registry)
