"""Every page has a Content Security Policy. Browser tests fail on any violation of it."""

import pytest


def read_policy(response):
    directives = response.headers["Content-Security-Policy"].split("; ")
    return {name: sources for name, *sources in map(str.split, directives)}


@pytest.mark.parametrize(
    "path", ["/", "/accounts/login/", "/accounts/keys/", "/api/docs/", "/api/v1/tools/", "/nowhere"]
)
def test_pages_run_only_their_own_script_files(admin, path):
    policy = read_policy(admin.get(path))
    assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == ["'none'"]
    assert policy["script-src"] == policy["connect-src"] == ["'self'"]
    assert policy["img-src"] == ["'self'", "data:"]


@pytest.mark.parametrize("path", ["/admin/", "/admin/review/letters/", "/admin/auth/user/"])
def test_admin_allows_eval_but_no_inline_script(admin, path):
    policy = read_policy(admin.get(path))
    assert policy["script-src"] == ["'self'", "'unsafe-eval'"]
    assert policy["form-action"] == policy["connect-src"] == ["'self'"]


def test_only_account_pages_may_submit_forms_that_redirect_elsewhere(admin):
    assert read_policy(admin.get("/"))["form-action"] == ["'self'"]
    for path in ("/accounts/login/", "/admin/login/", "/accounts/password/"):
        assert "form-action" not in read_policy(admin.get(path))
