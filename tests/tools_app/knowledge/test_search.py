import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.databases import SYSTEM, get_or_create_role
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.tools_app.knowledge.conftest import add_manual, search_hits, search_sources
from tools_app.access.grants import grant_permissions, revoke_permissions
from tools_app.database.models import Column
from tools_app.knowledge.manuals import MAX_PASSAGE_LENGTH, replace_passages, split_passages
from tools_app.knowledge.ranking import KeywordScorer
from tools_app.models import Tool

HANDBOOK = {
    "page 1": "Staff get 15 days of annual leave.",
    "page 2": "Pumps are warranted for two years.",
    "报销": "出差住宿费每晚不得超过五百元。",
}


@pytest.mark.parametrize(
    ("query", "location"),
    [
        ("How long is a pump's warranty?", "page 2"),
        ("住宿标准是多少", "报销"),
        ("ＬＥＡＶＥ", "page 1"),
    ],
)
def test_manual_hit_includes_passage_text_and_source(kim, query, location):
    add_manual("Handbook", HANDBOOK)
    expected = {"kind": "manual", "source": f"Handbook, {location}", "text": HANDBOOK[location]}
    assert search_hits(kim, query)[0] == expected


def test_new_file_replaces_the_old_passages(kim):
    manual = add_manual("Handbook", HANDBOOK)
    assert search_sources(kim, "annual leave")
    replace_passages(manual, "new.txt", [("", "Valves\0 are blue.")])
    assert (search_sources(kim, "annual leave"), search_sources(kim, "valve")) == ([], ["Handbook"])


def test_table_search_reflects_updated_column_synonyms(kim, company_database):
    company_database.grant_table_access("kim", "staff")
    assert search_sources(kim, "每个人的工资") == []
    column = Column.objects.get(name="salary")
    column.synonyms = "工资"
    column.save()
    (hit,) = search_hits(kim, "每个人的工资")
    assert hit["source"] == "company.staff" and hit["text"].startswith(
        "CREATE TABLE staff (\nsalary INT, -- 工资"
    )


def test_hidden_content_is_not_returned_and_does_not_affect_ranking(kim, company_database):
    company_database.grant_table_access("kim", "staff", salary=None)
    company_database.grant_table_access("kim", "invoices", seller=None)
    add_manual("Fruit", {"1": "apple", "2": "pear"})
    queries = ["apple pear", "salary", "merger target", "seller", "invoices", "staff"]
    initial_hits = [search_hits(kim, query) for query in queries]
    assert [len(query_hits) for query_hits in initial_hits] == [2, 0, 0, 0, 1, 1]
    assert not any(word in str(initial_hits) for word in ("salary", "seller", "mergers"))

    # In a shared index, this would lower the IDF of "apple" and rank "pear" first.
    add_manual("Secret", {str(n): "apple salary" for n in range(9)}, role="board")
    company_database.grant_table_access("board", "mergers")
    column = Column.objects.get(name="salary")
    column.description = "invoices apple"
    column.save()
    assert [search_hits(kim, query) for query in queries] == initial_hits


def test_disabled_manual_is_not_searched(kim):
    manual = add_manual("Handbook", HANDBOOK)
    manual.enabled = False
    manual.save()
    assert search_hits(kim, "annual leave") == []


def test_answer_is_withheld_after_its_manual_is_revoked(example, sales, model):
    manual = add_manual("Handbook", HANDBOOK, role="Sales")
    grant_permissions(
        get_or_create_role("Sales"), Tool.objects.filter(name="search_knowledge"), SYSTEM
    )
    model.set_script(
        make_tool_call_reply("search_knowledge", query="annual leave"),
        make_text_reply("You get 15 days."),
    )
    turn = sales.send_message("How much leave do I get?")
    assert "[Handbook, page 1] Staff get 15 days" in model.tool_replies[0]
    paths = [f"conversations/{turn['conversation']}/", f"calls/{turn['tool_calls'][0]['id']}/"]
    assert all("15 days" in sales.get(path).text for path in paths)

    revoke_permissions(get_or_create_role("Sales"), [manual], SYSTEM)
    assert not any("15 days" in sales.get(path).text for path in paths)


def test_table_hit_is_withheld_after_a_column_is_hidden(kim, company_database):
    company_database.grant_table_access("kim", "staff")
    path = f"calls/{kim.call_tool('search_knowledge', query='staff')['id']}/"
    assert "salary" in kim.get(path).text
    company_database.grant_table_access("kim", "staff", salary=None)
    assert "salary" not in kim.get(path).text


@pytest.mark.parametrize("query", ["", "  ", "x" * 2001])
def test_empty_or_overlong_query_is_rejected(kim, query):
    assert kim.call_tool("search_knowledge", query=query)["status"] == "invalid"


@given(st.lists(st.tuples(st.text("ab 。.\n客"), st.integers(1, 400)), max_size=5))
def test_passages_respect_max_length_and_preserve_all_text(runs):
    text = "".join(fragment * repeat_count for fragment, repeat_count in runs)
    passages = list(split_passages(text))
    assert max(map(len, passages)) <= MAX_PASSAGE_LENGTH
    passage_characters = iter("".join(passages))
    assert all(character in passage_characters for character in "".join(text.split()))


@given(st.lists(st.tuples(st.text(), st.text()), min_size=1, max_size=4), st.text())
def test_any_text_can_be_indexed_and_queried(documents, query):
    scores = KeywordScorer(documents).compute_scores(query)
    assert len(scores) == len(documents) and all(0 <= score <= 1 for score in scores)
