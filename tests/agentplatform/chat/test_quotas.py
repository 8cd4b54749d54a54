from datetime import timedelta
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone

from agentplatform.llm.models import ModelProvider, Usage
from tests.support.model import make_sse_reply, make_text_reply, make_tool_call_reply
from tools_app.models import Quota

pytestmark = pytest.mark.postgres


def get_quota_error(client):
    response = client.post("chat/", json={"message": "Hello"})
    return response.status_code == 429 and response.json()["detail"]


def create_quota(metric, amount, **owner):
    return Quota.objects.create(
        meter=metric, amount=amount, **owner or {"role": Group.objects.get(name="Sales")}
    )


def test_tokens_and_cost_are_recorded_for_each_model_call(sales, model):
    ModelProvider.objects.create(model="m", base_url=model.url, prompt_price=2, completion_price=10)
    token_counts = [{"prompt_tokens": 40, "completion_tokens": n} for n in (1, 3)]
    model.set_script(
        make_tool_call_reply("current_time"),
        make_sse_reply({"content": "Noon."}, finish_reason="stop", usages=token_counts),
    )
    sales.send_message()
    model.set_script(make_sse_reply({"content": "No count."}, finish_reason="stop"))
    sales.send_message()
    first, second, third = Usage.objects.order_by("id")
    assert (second.prompt_tokens, second.completion_tokens, second.cost) == (
        40,
        3,
        Decimal("0.00011"),
    )
    assert first.prompt_tokens > 1000 and not first.is_estimate
    assert third.prompt_tokens > 1000 and third.is_estimate


@pytest.mark.parametrize("metric", ["tokens_day", "tokens_month", "cost_day", "cost_month"])
def test_spending_quota_stops_turn_and_survives_conversation_deletion(
    sales, finance, model, metric
):
    ModelProvider.objects.create(model="m", base_url=model.url, prompt_price=1000)
    create_quota(metric, 1)
    model.set_script(make_tool_call_reply("current_time"), make_text_reply("Noon."))
    answer = sales.send_message()
    assert "reached a limit" in answer["error"] and model.stats.requests == 1
    sales.delete(f"conversations/{answer['conversation']}/")
    assert "Try again after" in get_quota_error(sales) and not get_quota_error(finance)
    Usage.objects.update(at=timezone.now() - timedelta(days=32))
    assert not get_quota_error(sales)


def test_message_rate_quotas_apply_per_user_per_member_and_per_role(example, sales, model):
    model.set_script(make_text_reply("Hi."))
    create_quota("messages_minute", 1)
    assert not get_quota_error(sales) and "Messages a minute: 1" in get_quota_error(sales)
    create_quota("messages_minute", 5, user=User.objects.get(username="sales_east"))
    assert not get_quota_error(sales)

    role = Group.objects.get(name="Sales")
    role.user_set.add(User.objects.create_user("colleague"))
    create_quota("messages_day", 2, role=role, shared=True)
    assert get_quota_error(example.create_api_client("colleague")).startswith(
        "Your role Sales has reached"
    )
