import asyncio

import pytest

from agentplatform.chat.models import Assistant
from agentplatform.llm import retries
from agentplatform.llm.embeddings import ProviderEmbedder
from agentplatform.llm.models import ModelProvider, Usage
from tests.support.embedding_server import run_embedding_server
from tests.support.model import (
    ScriptedModel,
    make_reply_sequence,
    make_sse_reply,
    make_text_reply,
    make_tool_call_reply,
)
from tests.support.prerequisites import wait_until


def make_error_reply(status, message="No.", headers=None, **error):
    return {"status": status, "headers": headers, "body": {"error": {"message": message, **error}}}


@pytest.fixture
def retry_delays(monkeypatch):
    """Record the delay of each retry instead of sleeping."""
    delays = []

    async def record_delay(seconds):
        delays.append(seconds)

    monkeypatch.setattr(retries, "sleep", record_delay)
    return delays


@pytest.fixture
def provider(example, model):
    return ModelProvider.objects.create(preset="other", model="prod-chat", base_url=model.url)


@pytest.fixture(scope="module")
def fallback_model():
    return ScriptedModel()


def test_transient_errors_are_retried_with_backoff(sales, model, retry_delays):
    model.set_script(
        make_reply_sequence(
            make_error_reply(503),
            make_error_reply(429, headers={"Retry-After": "2"}),
            make_sse_reply(),
            make_text_reply("Hi."),
        )
    )
    assert sales.send_message()["answer"] == "Hi."
    assert retry_delays[0] < 1 and retry_delays[1] == 2 and retry_delays[2] > 3

    model.reset()
    model.set_script(make_error_reply(500, "Down."))
    assert "500: Down." in sales.send_message()["error"] and model.stats.requests == 4


@pytest.mark.parametrize(
    ("step", "expected_error"),
    [
        (make_error_reply(429, headers={"Retry-After": "86400"}), "86400 seconds"),
        (make_error_reply(429, code="insufficient_quota"), "out of credit"),
        (make_error_reply(400, "Unknown field."), "Unknown field."),
        (make_sse_reply({"content": "Half"}), "was interrupted"),
        (
            make_sse_reply(
                {"tool_calls": [{"id": "a", "function": {"name": "current_time"}}]}, error="Gone"
            ),
            "Gone",
        ),
    ],
)
def test_non_retryable_errors_fail_after_one_request(
    sales, model, retry_delays, step, expected_error
):
    model.set_script(step)
    answer = sales.send_message()
    assert expected_error in answer["error"] and (model.stats.requests, answer["tool_calls"]) == (
        1,
        [],
    )
    assert answer["answer"] in ("", "Half")


def test_stop_cancels_retry_delay(sales, model):
    model.set_script(make_error_reply(429, headers={"Retry-After": "30"}))
    with sales.open_socket() as socket:
        socket.send("ask", message="Hello")
        conversation = socket.receive_event()["conversation"]
        wait_until(lambda: model.stats.requests)
        socket.send("stop", conversation=conversation)
        assert socket.receive_until_paused()[-1]["status"] == "stopped"
    model.set_script(make_text_reply("Hi."))
    sales.send_message(conversation=conversation)
    assert all(message["content"] for message in model.last_messages)


def test_fallback_does_not_receive_provider_specific_fields(
    sales, model, provider, fallback_model, retry_delays
):
    provider.fallback = ModelProvider.objects.create(
        model="spare", base_url=fallback_model.url, is_default=False
    )
    provider.save()
    call = {"id": "a", "function": {"name": "current_time"}, "extra_content": {"signature": "mine"}}
    model.set_script(
        make_sse_reply({"reasoning_content": "Hm."}, {"tool_calls": [call]}, finish_reason="stop"),
        make_error_reply(503),
    )
    fallback_model.set_script(make_text_reply("Unused."), make_text_reply("Noon."))
    assert sales.send_message()["answer"] == "Noon."
    assert (
        "mine" in str(model.last_messages) and model.last_messages[2]["reasoning_content"] == "Hm."
    )
    assert "mine" not in str(fallback_model.last_messages) and "Hm." not in str(
        fallback_model.last_messages
    )
    assert [usage.model for usage in Usage.objects.order_by("id")] == ["prod-chat", "spare"]

    fallback_model.reset()
    model.set_script(make_sse_reply(finish_reason="content_filter"))
    assert "filter" in sales.send_message()["error"] and fallback_model.stats.requests == 0


def test_request_overrides_are_stored_and_shown_in_admin(admin, sales, model, provider):
    model.set_script(make_text_reply("Hi."))
    sales.send_message()
    assert (
        not {"temperature", "max_tokens", "max_completion_tokens"}
        & model.recent_requests[-1].keys()
    )

    provider.max_output = 500
    provider.save()
    max_tokens_error = make_error_reply(
        400, "Use 'max_completion_tokens' instead.", param="max_tokens"
    )
    model.set_script(
        make_reply_sequence(
            max_tokens_error,
            make_error_reply(400, "Not with tools.", param="reasoning_effort"),
            make_text_reply("Hi."),
        )
    )
    assert sales.send_message()["answer"] == "Hi."
    model.reset()
    model.set_script(make_text_reply("Again."))
    sales.send_message()
    (request,) = model.recent_requests
    assert (
        request["max_completion_tokens"],
        request["reasoning_effort"],
        request.get("max_tokens"),
    ) == (
        500,
        "none",
        None,
    )
    assert "reasoning_effort" in admin.get(f"/admin/llm/modelprovider/{provider.pk}/change/").text


@pytest.mark.parametrize(
    "overflow_reply",
    [
        make_error_reply(400, code="context_length_exceeded"),
        make_error_reply(500, type="exceed_context_size_error"),
        make_sse_reply(finish_reason="stop"),
    ],
)
def test_context_overflow_is_trimmed_and_retried_once(sales, model, overflow_reply):
    model.set_script(make_text_reply("word " * 500))
    conversation = sales.send_message()["conversation"]
    for _turn in range(3):
        sales.send_message(conversation=conversation)
    model.reset()
    model.set_script(make_reply_sequence(overflow_reply, make_text_reply("Short.")))
    assert sales.send_message(conversation=conversation)["answer"] == "Short."
    assert len(model.recent_requests[1]["messages"]) < len(model.recent_requests[0]["messages"])

    model.reset()
    model.set_script(overflow_reply)
    assert (
        sales.send_message(conversation=conversation)["status"] == "failed"
        and model.stats.requests == 2
    )
    assert sales.get_last_turn(conversation)["steps"] == []


def test_turn_time_limit_ends_a_slow_tool(sales, model, add_tool):
    @add_tool(read_only=True, time_limit=60)
    async def slow() -> None:
        """Hang."""
        await asyncio.sleep(60)

    Assistant.objects.update(time_limit=1)
    model.set_script(make_tool_call_reply("slow"))
    assert "more than 1 seconds" in sales.send_message()["error"]


def test_azure_requests_send_api_key_header_and_api_version(sales, model, provider):
    assert ModelProvider(preset="azure", base_url="https://x.openai.azure.com/").endpoint.endswith(
        ".com/openai/v1"
    )
    provider.preset = "azure"
    provider.base_url = f"{model.url}?api-version=preview"
    provider.secret = "k"
    provider.save()
    model.set_script(make_text_reply("Hi."))
    assert sales.send_message()["answer"] == "Hi."
    assert (model.last_headers["api-key"], model.last_headers[":query"]) == (
        "k",
        "api-version=preview",
    )

    with run_embedding_server(lambda text: [1.0]) as server:
        provider.base_url = f"{server.url}?api-version=preview"
        provider.secret, provider.embedding_model = "k", "small"
        assert ProviderEmbedder("azure", provider).embed_texts(["a"], 10) == [[1.0]]
        assert server.last_key_and_query == ("k", "api-version=preview")


def test_required_reasoning_content_is_added_to_assistant_messages(sales, model, provider):
    model.set_script(make_text_reply("Without reasoning."))
    conversation = sales.send_message()["conversation"]
    error_message = "The `reasoning_content` in the thinking mode must be passed back to the API."
    model.set_script(
        make_reply_sequence(make_error_reply(400, error_message), make_text_reply("Hi."))
    )
    assert sales.send_message(conversation=conversation)["answer"] == "Hi."
    assert [m.get("reasoning_content") for m in model.last_messages] == [None, None, "", None]
    assert "message_fields" not in model.recent_requests[-1]


def test_request_exceeding_ollama_context_size_is_not_sent(sales, model, provider):
    ModelProvider.objects.update(preset="ollama", model="scripted")
    model.set_script(make_text_reply("Hi."))
    assert "only 4096 tokens" in sales.send_message("Please. " * 1000)["error"]
    assert model.stats.requests == 0
    model.reset()
    model.ollama_context = 16_384
    assert sales.send_message("Please. " * 1000)["answer"] == "Hi."
