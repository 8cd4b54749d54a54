"""Misconfigurations must be rejected at start-up instead of failing later."""

import pytest

from tests.support.installation import Installation
from tests.support.smtp import find_free_port

pytestmark = pytest.mark.full


def get_startup_error(directory, environment):
    stderr = (
        Installation(directory, **environment).run("serve", "--port=0", expect_success=False).stderr
    )
    assert "Traceback" not in stderr and "sesame" not in stderr
    return stderr


def test_second_server_with_mismatched_settings_fails_to_start(
    tmp_path, create_shared_environment, redis
):
    shared = create_shared_environment() | {"REDIS_URL": redis.url}
    other = create_shared_environment()
    storage_variable, key_variable = "AGENTPLATFORM_STORAGE_URL", "AGENTPLATFORM_SECRET_KEY"
    with Installation(tmp_path / "first", **shared).run_server("serve") as first:
        for overrides, expected_error in [
            ({key_variable: ""}, "another secret key"),
            ({storage_variable: ""}, "files are not in"),
            (
                {storage_variable: shared[storage_variable].replace("%2F", "x")},
                "Cannot access storage",
            ),
            ({"DATABASE_URL": other["DATABASE_URL"]}, "belong to a site with another database"),
            ({"DATABASE_URL": shared["DATABASE_URL"] + "x"}, "Cannot open the site's database"),
            ({"REDIS_URL": ""}, "the same REDIS_URL"),
            ({"REDIS_URL": f"redis://127.0.0.1:{find_free_port()}"}, "Cannot connect to REDIS_URL"),
            ({"AGENTPLATFORM_URL": "https://agents.example.com"}, "AGENTPLATFORM_PROXIES"),
        ]:
            assert expected_error in get_startup_error(tmp_path / "second", shared | overrides)

    first.environment[key_variable] = "another key, since the first one was lost"
    first.run("shell", "-c", "Site.objects.update(encrypted_secret='')")
    assert "no active user" in first.run("api_key", "kim", expect_success=False).stderr
    assert "another secret key" in get_startup_error(first.directory, shared)


def test_malformed_url_setting_reports_the_expected_format(tmp_path):
    for name, value in [
        ("DATABASE_URL", "mysql://kim:sesame@127.0.0.1/site"),
        ("AGENTPLATFORM_STORAGE_URL", "http://127.0.0.1/bucket"),
        ("AGENTPLATFORM_STORAGE_URL", "s3://kim:open/sesame@bucket"),
        ("AGENTPLATFORM_STORAGE_URL", "s3://kim:sesame@127.0.0.1:9000/bucket"),
        ("AGENTPLATFORM_STORAGE_URL", "s3://kim:sesame@bucket?end_point=http://127.0.0.1"),
    ]:
        assert f"Write {name} as" in get_startup_error(tmp_path, {name: value})
