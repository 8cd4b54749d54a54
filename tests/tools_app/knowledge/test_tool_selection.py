import re
from dataclasses import replace

import pytest
from django.contrib.auth.models import User

from tests.support.databases import SYSTEM, get_or_create_role
from tests.support.model import make_text_reply, make_tool_call_reply
from tools_app.access.caller import Caller, PromptRequest
from tools_app.access.grants import revoke_permissions
from tools_app.database.schema_prompt import build_schema_prompt
from tools_app.execution.catalog import list_granted_tools
from tools_app.knowledge.tool_selection import get_discovered_tool_names, select_tools
from tools_app.models import Tool, ToolCall


def get_tool_names(granted_tools):
    return [tool.spec.name for tool in granted_tools]


def make_caller(question, **options):
    return Caller(User.objects.get(username="sales_east"), "api", question=question, **options)


@pytest.fixture
def many_tools(add_tool):
    for number in range(30):

        @add_tool(name=f"report_{number}", read_only=True)
        def report() -> str:
            """Run a report."""

    @add_tool(read_only=True)
    def outlook(place: str) -> str:
        """Look ahead.

        Args:
            place: The city whose weather is wanted.
        """


def make_request(question, *, can_block=True):
    return PromptRequest(question, frozenset(), can_block)


def test_few_tools_and_tables_need_no_search_or_queries(example, django_assert_num_queries):
    caller, request = make_caller(""), make_request("Who owes us money?", can_block=False)
    granted_tools = list_granted_tools(caller)
    briefing = build_schema_prompt(replace(caller, prompt_request=make_request("")))
    assert briefing == build_schema_prompt(replace(caller, prompt_request=request))
    with django_assert_num_queries(0):
        assert select_tools(request, granted_tools) is granted_tools
    assert not request.is_incomplete


def test_selection_keeps_built_in_pinned_and_matching_tools_in_order(many_tools):
    granted_tools, request = list_granted_tools(make_caller("")), make_request("", can_block=False)
    assert select_tools(request, granted_tools) is granted_tools and request.is_incomplete
    request = make_request("What is the weather in Oslo?")
    selected = get_tool_names(select_tools(request, granted_tools, keep=["report_7"]))
    assert selected == [name for name in get_tool_names(granted_tools) if name in selected]
    assert [name for name in selected if "report_" in name] == ["report_7"]
    assert {"outlook", "query_records", "search_knowledge"} <= set(selected)


def test_tool_search_returns_only_granted_tools(many_tools, sales):
    def search_tool_names(**arguments):
        return get_discovered_tool_names(
            ToolCall.objects.get(pk=sales.call_tool("search_knowledge", **arguments)["id"])
        )

    assert search_tool_names(query="weather") == ["outlook"]
    assert len(search_tool_names(query="report", kind="tool")) == 10
    assert search_tool_names(query="") == []
    revoke_permissions(get_or_create_role("Sales"), Tool.objects.filter(name="outlook"), SYSTEM)
    assert search_tool_names(query="weather") == []


def test_large_schema_briefing_describes_tables_matching_the_question(user, company_database):
    company_database.run(*(f"CREATE TABLE filler_{n} (id INT, padding TEXT)" for n in range(40)))
    company_database.register_source(allowed_role="kim")
    requests = [make_request("Which invoices are due?", can_block=flag) for flag in (False, True)]
    base_briefing, briefing = (
        build_schema_prompt(Caller(user, "api", prompt_request=request)) for request in requests
    )
    assert requests[0].is_incomplete and briefing.startswith(base_briefing)
    # staff is included because invoices has a foreign key to it.
    assert re.findall(r"CREATE TABLE (\w+)", briefing) == ["invoices", "staff"]


def test_turn_offers_matching_tools_and_keeps_discovered_ones(many_tools, sales, model):
    def is_offered(request):
        return "outlook" in {tool["function"]["name"] for tool in request["tools"]}

    model.set_script(
        make_tool_call_reply("search_knowledge", query="weather"), make_text_reply("Found.")
    )
    conversation = sales.send_message("Hello")["conversation"]
    assert [is_offered(request) for request in list(model.recent_requests)[-2:]] == [False, True]
    model.set_script(make_text_reply("Yes."))
    for message, options in [("weather", {}), ("Hello", {"conversation": conversation})]:
        sales.send_message(message, **options)
        assert (
            is_offered(model.recent_requests[-1]) and len(model.recent_requests[-1]["tools"]) < 40
        )
