import time

import pytest

from agentplatform.llm.models import ModelProvider
from tests.support.background_work import is_idle
from tests.support.embedding_server import (
    EMBEDDING_MODEL,
    load_embedding_model,
    run_embedding_server,
)
from tests.support.prerequisites import wait_until
from tests.tools_app.knowledge.conftest import add_manual, search_sources
from tools_app.knowledge import embeddings, tasks
from tools_app.knowledge.models import Vector

HANDBOOK = {"1": "Staff get 15 days of annual leave.", "2": "Pumps are warranted for two years."}


@pytest.fixture
def server(site):
    with run_embedding_server(lambda text: [len(text), 1]) as server:
        server.provider = ModelProvider(
            model="chat", base_url=server.url, embedding_model=EMBEDDING_MODEL
        )
        server.provider.secret = "its own key"
        server.provider.save()
        yield server
    # Both caches are keyed by URL, and a later server may reuse the port.
    embeddings._cooldown_until.clear()
    embeddings.embed_query.cache_clear()


@pytest.mark.full
def test_chinese_queries_match_english_tables_and_manuals(
    site, kim, company_database, server, monkeypatch
):
    # A real model can be slow on a loaded machine.
    monkeypatch.setattr(embeddings, "QUERY_TIMEOUT_SECONDS", 20)
    server.embed = load_embedding_model()
    company_database.register_source(allowed_role="kim")
    add_manual("Handbook", HANDBOOK)
    site.run_periodic_tasks()
    wait_until(lambda: Vector.objects.count() == 5 and is_idle())
    assert search_sources(kim, "水泵保修多久？", kind="manual")[0] == "Handbook, 2"
    assert search_sources(kim, "每年能休几天假？", kind="manual")[0] == "Handbook, 1"
    assert search_sources(kim, "员工的工资是多少？", kind="table")[0] == "company.staff"
    assert server.keys == {"Bearer its own key"}


def test_text_is_embedded_once_per_model_and_deleted_with_its_manual(kim, server):
    manual = add_manual("Handbook", HANDBOOK)
    tasks.sync_vectors()
    tasks.sync_vectors()
    assert len(server.texts) == Vector.objects.count() == 2

    ModelProvider.objects.update(embedding_model="another")
    tasks.sync_vectors()
    assert (len(server.texts), Vector.objects.count()) == (4, 2)

    manual.delete()
    tasks.sync_vectors()
    assert not Vector.objects.exists()


def test_hidden_column_is_never_embedded(kim, company_database, server):
    company_database.grant_table_access("kim", "staff", salary=None)
    tasks.sync_vectors()
    assert server.texts == ["staff: id, name"]


@pytest.mark.parametrize(
    "fault",
    [
        (500, b"{}"),
        (200, b"<html>"),
        (200, b"[]"),
        (200, b'{"data": []}'),
        (200, b'{"data": [{"embedding": null}]}'),
        (200, b'{"data": [{"embedding": [0, 0]}]}'),
    ],
)
def test_search_falls_back_to_keywords_when_embedding_fails(kim, server, fault):
    add_manual("Handbook", HANDBOOK)
    tasks.sync_vectors()
    server.fault, server.texts = fault, []
    assert search_sources(kim, "annual leave") == ["Handbook, 1"]
    assert search_sources(kim, "pumps") == ["Handbook, 2"]
    assert server.texts == ["annual leave"]  # The second query falls within the cooldown.


def test_text_over_the_model_limit_is_truncated(kim, server):
    add_manual("Handbook", {"1": "水泵保修两年。" * 90})
    server.max_text_length = 512
    tasks.sync_vectors()
    assert Vector.objects.count() == 1 and len(server.texts[-1]) == 500


def test_slow_embedding_server_times_out_and_enters_cooldown(kim, server, monkeypatch):
    monkeypatch.setattr(embeddings, "QUERY_TIMEOUT_SECONDS", 0.1)
    add_manual("Handbook", HANDBOOK)
    server.embed = lambda text: time.sleep(1) or [1, 1]
    assert search_sources(kim, "annual leave") == ["Handbook, 1"]
    assert embeddings.get_available_embedder() is None


def test_vector_sync_resumes_after_an_outage(site, kim, server, monkeypatch):
    monkeypatch.setattr(embeddings, "COOLDOWN_SECONDS", 0)
    add_manual("Handbook", HANDBOOK)
    server.fault = (503, b"{}")
    tasks.sync_vectors()
    assert not Vector.objects.exists()
    server.fault = None
    site.run_periodic_tasks()
    wait_until(lambda: Vector.objects.count() == 2 and is_idle())
