import pytest

from agentplatform.llm.models import ModelProvider
from audit_app.models import AuditEntry
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.smtp import find_free_port

ADD_URL = "/admin/llm/modelprovider/add/"


def make_form_data(model, /, **overrides):
    form_data = {"preset": "other", "model": "scripted", "base_url": model.url, "is_default": "on"}
    form_data |= {"context_size": 32_000, "prompt_price": 0, "completion_price": 0}
    return form_data | {"new_secret": "sk-hunter2", "_test_connection": ""} | overrides


@pytest.mark.parametrize(
    ("step", "overrides", "expected_text"),
    [
        (make_tool_call_reply("calculate", expression="1234*5678"), {}, "tool calling works"),
        (make_text_reply('{"name": "calculate"}'), {}, "tool calling does not work"),
        ({"status": 401}, {}, "did not accept the API key"),
        ({"status": 404}, {"model": "scriptd"}, "Available: scripted"),
        (
            make_text_reply("Unheard"),
            {"base_url": f"http://127.0.0.1:{find_free_port()}/v1"},
            "cannot be reached",
        ),
    ],
)
def test_connection_test_reports_result(admin, model, step, overrides, expected_text):
    model.set_script(step)
    assert expected_text in admin.post(ADD_URL, data=make_form_data(model, **overrides)).text


def test_api_key_is_hidden_and_cleared_when_base_url_changes(admin, sales, model, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "sk-for-another-server")
    model.set_script(make_text_reply("Hello."))
    response = admin.post(
        ADD_URL, data=make_form_data(model, temperature="0", extra_fields='{"seed": 1}')
    )
    sales.send_message()
    request = model.recent_requests[-1]
    assert (request["authorization"], request["temperature"], request["seed"]) == (
        "bearer sk-hunter2",
        0,
        1,
    )
    stored_rows = [list(ModelProvider.objects.values()), list(AuditEntry.objects.values())]
    assert "hunter2" not in str(stored_rows) + response.text

    changed_form_data = make_form_data(
        model, new_secret="", base_url=model.url.replace("127.0.0.1", "localhost")
    )
    admin.post(response.url.removeprefix(admin.base_url), data=changed_form_data)
    assert model.recent_requests[-1]["authorization"] == "bearer none"
    assert "temperature" not in model.recent_requests[-1]


def test_api_key_encrypted_with_another_secret_key_is_reported(sales, model, settings):
    provider = ModelProvider(model="scripted", base_url=model.url)
    provider.secret = "sk-hunter2"
    provider.save()
    settings.SECRET_KEY = "another"
    assert "must enter it again" in sales.send_message()["error"]


@pytest.mark.parametrize("preset", ["openai", "deepseek", "ollama"])
def test_preset_needs_no_base_url(preset):
    provider = ModelProvider(preset=preset, model="any")
    provider.clean()
    assert provider.endpoint.startswith("http")
