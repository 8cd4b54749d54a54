"""Secret key rotation and HTTPS deployment, tested with commands and real server processes."""

import pytest
from django.core.management import CommandError, call_command

from agentplatform.llm.models import ModelProvider
from tests.support.clients import Client
from tests.support.installation import Installation
from tools_app.fields import iter_records_with_secrets

PUBLIC_HOST = "agents.example.com"


@pytest.mark.full
def test_key_rotation_preserves_secrets_sessions_and_lockouts(tmp_path):
    site, data_directory = Installation(tmp_path), tmp_path / "data"
    with site.run_server():
        passwords, browser = site.passwords, site.create_session_client("admin")
        locked_out_client = Client(site.base_url)
        locked_out_client.get("/accounts/login/")
        for _ in range(5):
            locked_out_client.post(
                "/accounts/login/", data={"username": "finance", "password": "wrong"}
            )
    old_key = (data_directory / "secret_key").read_text()
    site.run("rotate_secrets", "--new-key")
    assert (
        (data_directory / "secret_key").read_text()
        != old_key
        == (data_directory / "old_secret_keys").read_text()
    )
    assert {
        (data_directory / n).stat().st_mode & 0o77 for n in ("secret_key", "old_secret_keys")
    } == {0}

    with site.run_server():
        browser.base_url = locked_out_client.base_url = site.base_url
        with browser.open_socket():
            assert browser.get("tools/").status_code == 200
        valid_credentials = {"username": "finance", "password": passwords["finance"]}
        assert (
            locked_out_client.post("/accounts/login/", data=valid_credentials).status_code == 429
        ), "lockout persists"
    assert "newest key: 6." in site.run("rotate_secrets").stdout
    (data_directory / "old_secret_keys").unlink()
    site.run("verify_audit")
    with site.run_server():
        assert site.passwords == passwords, "demo passwords are stored as encrypted secrets"

    site.environment |= {
        "AGENTPLATFORM_SECRET_KEY": "one from the environment",
        "AGENTPLATFORM_OLD_SECRET_KEYS": f"another, {(data_directory / 'secret_key').read_text()}",
    }
    assert "newest key: 6." in site.run("rotate_secrets").stdout
    assert (
        "Put a new one there"
        in site.run("rotate_secrets", "--new-key", expect_success=False).stderr
    )


def test_undecryptable_secret_is_reported_and_left_unchanged(site, settings):
    for name in ("lost", "old"):
        settings.SECRET_KEY = name
        ModelProvider(model=name, secret=f"{name} secret").save()
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = "new", ["old"]
    with pytest.raises(CommandError, match="lost"):
        call_command("rotate_secrets")
    settings.SECRET_KEY_FALLBACKS = ["lost"]
    assert {provider.secret for provider in ModelProvider.objects.all()} == {
        "lost secret",
        "old secret",
    }


def test_reencryption_keeps_concurrently_changed_secret(db):
    ModelProvider(model="m", secret="before").save()
    (stale,), edited = iter_records_with_secrets(), ModelProvider.objects.get()
    edited.secret = "after"
    edited.save()
    stale.reencrypt_secret()
    assert ModelProvider.objects.get().secret == "after"


def test_https_site_passes_deployment_checks(tmp_path):
    site = Installation(tmp_path, AGENTPLATFORM_URL=f"https://{PUBLIC_HOST}")
    assert "no issues" in site.run("check", "--deploy", "--fail-level=WARNING").stdout


def test_only_proxied_http_requests_are_redirected_to_https(db, client, settings):
    settings.PUBLIC_URL, settings.ALLOWED_HOSTS = (
        f"https://{PUBLIC_HOST}",
        [PUBLIC_HOST, *settings.ALLOWED_HOSTS],
    )
    http_headers = {"Host": PUBLIC_HOST, "X-Forwarded-Proto": "http"}
    assert (
        client.get("/admin/?a=1", headers=http_headers).url == f"https://{PUBLIC_HOST}/admin/?a=1"
    )
    assert client.get("/healthz", headers=http_headers).status_code == 200
    assert client.get("/metrics", headers=http_headers).status_code in (401, 403)
    for headers in (http_headers | {"X-Forwarded-Proto": "https"}, {"Host": "127.0.0.1"}):
        assert client.get("/accounts/login/", headers=headers).status_code == 200
