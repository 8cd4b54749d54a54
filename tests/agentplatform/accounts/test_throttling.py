from datetime import timedelta

import pytest
from axes.models import AccessAttempt
from django.contrib.auth.models import User
from django.db.models import F
from django.test import Client

from tests.conftest import PASSWORD

LOGIN_PATHS = ["/accounts/login/", "/admin/login/"]


@pytest.fixture
def attempt_login(db):
    for username in ("kim", "sam"):
        User.objects.create_superuser(username, password=PASSWORD)

    def post_login(
        username,
        password="wrong",
        path=LOGIN_PATHS[0],
        ip_address="192.0.2.1",
        browser=None,
        **headers,
    ):
        form = {"username": username, "password": password}
        return (browser or Client()).post(path, form, REMOTE_ADDR=ip_address, headers=headers)

    return post_login


def expire_lockouts():
    AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=15))


@pytest.mark.parametrize("path", LOGIN_PATHS)
def test_five_failures_lock_out_username_and_ip_pair(attempt_login, path):
    header_variants = [{"user_agent": str(n), "x_forwarded_for": f"192.0.2.{n}"} for n in range(5)]
    status_codes = [
        attempt_login("kim", path=path, **headers).status_code for headers in header_variants
    ]
    assert status_codes == [200, 200, 200, 200, 429]
    for login_path in LOGIN_PATHS:
        for spelling in ("kim", " kim", "ｋｉｍ"):
            assert "Too many wrong passwords" in attempt_login(spelling, PASSWORD, login_path).text
    assert attempt_login("sam", PASSWORD).status_code == 302, "another user at the same IP address"
    assert attempt_login("kim", PASSWORD, ip_address="192.0.2.2").status_code == 302
    assert attempt_login("kim", PASSWORD).status_code == 429

    expire_lockouts()
    assert attempt_login("kim", PASSWORD).status_code == 302


def test_successful_login_resets_failure_count(attempt_login):
    for _ in range(2):
        assert {attempt_login("kim", "a guess").status_code for _ in range(4)} == {200}
        assert "a guess" not in str(AccessAttempt.objects.values())
        assert attempt_login("kim", PASSWORD).status_code == 302


def test_password_spraying_from_one_ip_is_locked_out(attempt_login):
    kim_browser = Client()
    assert attempt_login("kim", PASSWORD, browser=kim_browser).status_code == 302
    assert {attempt_login(f"guess{n}", PASSWORD).status_code for n in range(20)} == {200}
    for path in LOGIN_PATHS:
        assert attempt_login("sam", PASSWORD, path).status_code == 429
    assert attempt_login("sam", PASSWORD, browser=kim_browser).status_code == 429, (
        "the cookie is per user"
    )
    assert attempt_login("kim", PASSWORD, browser=kim_browser).status_code == 302
    assert attempt_login("sam", PASSWORD, ip_address="192.0.2.2").status_code == 302
    expire_lockouts()
    assert attempt_login("sam", PASSWORD).status_code == 302


def test_guessing_one_username_from_many_ips_is_locked_out(attempt_login):
    kim_browser = Client()
    attempt_login("kim", PASSWORD, browser=kim_browser)
    assert {attempt_login("kim", ip_address=f"198.51.100.{n}").status_code for n in range(10)} == {
        200
    }
    assert attempt_login("kim", PASSWORD).status_code == 429
    assert attempt_login("kim", PASSWORD, browser=kim_browser).status_code == 302
    assert [attempt_login("kim", browser=kim_browser).status_code for _ in range(5)][-1] == 429


def test_corrected_typos_from_shared_ip_cause_no_lockout(attempt_login):
    for n in range(50):
        username = User.objects.create_user(f"clerk{n}", password=PASSWORD).username
        status_codes = [
            attempt_login(username, password).status_code
            for password in ("a typo", "another", PASSWORD)
        ]
        assert status_codes == [200, 200, 302]
