import pytest

from tests.support.databases import (
    SYSTEM,
    create_temporary_database,
    create_user,
    get_or_create_role,
)
from tools_app.access.grants import grant_permissions
from tools_app.knowledge.manuals import replace_passages
from tools_app.knowledge.models import Manual


@pytest.fixture
def user(site):
    return create_user("kim")


@pytest.fixture
def kim(site, user):
    return site.create_api_client("kim")


@pytest.fixture
def company_database(site, tmp_path):
    with create_temporary_database("sqlite", tmp_path) as database:
        database.run(
            "PRAGMA synchronous = OFF",
            "CREATE TABLE staff (id INTEGER PRIMARY KEY, name TEXT, salary INT)",
            "CREATE TABLE invoices (id INTEGER PRIMARY KEY, due DATE, seller INT REFERENCES staff)",
            "CREATE TABLE mergers (id INTEGER PRIMARY KEY, target TEXT)",
        )
        database.register_source()
        yield database


def add_manual(name, sections, role="kim"):
    manual = Manual(name=name)
    replace_passages(manual, "manual.md", list(sections.items()))
    grant_permissions(get_or_create_role(role), [manual], SYSTEM)
    return manual


def search_hits(client, query, **arguments):
    return client.get_tool_result("search_knowledge", query=query, **arguments)["hits"]


def search_sources(client, query, **arguments):
    return [hit["source"] for hit in search_hits(client, query, **arguments)]
