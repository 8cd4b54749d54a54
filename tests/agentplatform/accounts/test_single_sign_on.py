"""OpenID Connect login, tested against a real provider (Glewlwyd)."""

from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone
from rest_framework.exceptions import AuthenticationFailed

from agentplatform.accounts.models import GroupRole, Identity, SignInProvider
from agentplatform.accounts.single_sign_on import extract_claims
from agentplatform.accounts.staff_roles import create_staff_roles
from agentplatform.accounts.views.passwords import get_password_eligible_users
from audit_app.models import AuditEntry
from tests.conftest import PASSWORD, SYSTEM
from tests.support.clients import Client
from tests.support.identity_provider import CLIENT_ID, CLIENT_SECRET, run_identity_provider
from tools_app.models import Tool

pytestmark = pytest.mark.full

OIDC_LOGIN_PATH = "/accounts/oidc/company/"
GROUP_ROLES = {"sales-team": "Sales", "accounts": "Finance", "compliance": "Auditors"}


@pytest.fixture(scope="module")
def glewlwyd(daphne, tmp_path_factory):
    with run_identity_provider(
        tmp_path_factory.mktemp("idp"), f"{daphne}{OIDC_LOGIN_PATH}back/"
    ) as provider:
        yield provider


def make_provider_form(issuer):
    form = {"title": "Company", "name": "company", "enabled": "on", "issuer": issuer}
    form |= {"client_id": CLIENT_ID, "new_secret": CLIENT_SECRET, "scopes": "openid"}
    form |= {"groups_claim": "groups", "claims": "region = region"}
    return form | {"group_roles-TOTAL_FORMS": 0, "group_roles-INITIAL_FORMS": 0}


@pytest.fixture
def oidc_provider(admin, glewlwyd):
    create_staff_roles(SYSTEM)
    form = make_provider_form(glewlwyd.issuer) | {"group_roles-TOTAL_FORMS": len(GROUP_ROLES)}
    for n, (group, role) in enumerate(GROUP_ROLES.items()):
        form[f"group_roles-{n}-group"] = group
        form[f"group_roles-{n}-role"] = Group.objects.get(name=role).pk
    admin.post("/admin/accounts/signinprovider/add/", data=form)
    return SignInProvider.objects.get()


@pytest.fixture
def get_callback_path(example, oidc_provider, glewlwyd):
    def authorize_user(browser, username, form=None, **claims):
        glewlwyd.upsert_user(username, **{"groups": ["sales-team"]} | claims)
        browser.get("/accounts/login/")
        authorization_url = browser.post(OIDC_LOGIN_PATH, data=form, allow_redirects=False).headers[
            "Location"
        ]
        return glewlwyd.authorize_user(authorization_url, username).removeprefix(example.base_url)

    return authorize_user


@pytest.fixture
def log_in_with_sso(example, get_callback_path):
    def complete_login(username, browser=None, **options):
        browser = browser or Client(example.base_url)
        browser.response = browser.get(get_callback_path(browser, username, **options))
        return browser

    return complete_login


def get_roles_and_attributes(username):
    user = User.objects.get(username=username)
    return sorted(map(str, user.groups.all())), list(map(str, user.attributes.all()))


def test_groups_map_to_roles_and_claims_filter_rows(log_in_with_sso, sales, oidc_provider):
    mei = log_in_with_sso(
        "mei", region=["East China"], given_name="Mei", form={"next": "/accounts/keys/"}
    )
    assert mei.response.url.endswith("/accounts/keys/")
    query = {"source": "sales", "table": "customers"}
    assert (
        mei.get_tool_result("query_records", **query)["rows"]
        == sales.get_tool_result("query_records", **query)["rows"]
        != []
    )
    user = User.objects.get(username="mei")
    assert (user.first_name, user.has_usable_password(), user.is_staff) == ("Mei", False, False)
    assert user not in get_password_eligible_users()
    assert AuditEntry.objects.filter(action="user.signed_in", actor="mei").count() == 1
    assert CLIENT_SECRET not in str(
        [*SignInProvider.objects.values(), *AuditEntry.objects.values()]
    )


def test_each_login_syncs_roles_and_attributes(example, log_in_with_sso, oidc_provider):
    log_in_with_sso("li", region=["East China", "North China"])
    assert get_roles_and_attributes("li") == (
        ["Sales"],
        ["region = East China", "region = North China"],
    )
    user = User.objects.get(username="li")
    user.groups.add(Group.objects.get(name="Managers"))
    user.attributes.create(name="desk", value="7")

    li = log_in_with_sso(
        "li", groups=["accounts", "compliance", "other"], preferred_username="renamed"
    )
    assert get_roles_and_attributes("li") == (["Auditors", "Finance", "Managers"], ["desk = 7"])
    assert li.get("/admin/audit_app/auditentry/", allow_redirects=False).status_code == 200

    GroupRole.objects.filter(group="compliance").delete()
    log_in_with_sso("li", groups=["accounts", "compliance"])
    assert get_roles_and_attributes("li")[0] == ["Finance", "Managers"]
    assert not User.objects.get(username="li").is_staff

    Tool.objects.get(name="run_sql").grants.filter(group__name="Managers").delete()
    key_client = example.create_api_client("li")
    assert log_in_with_sso("li", groups=["other"]).response.status_code == 403
    assert key_client.call_tool("run_sql", source="sales", sql="SELECT 1")["status"] == "denied"


def test_sso_roles_expire_after_30_days_and_return_at_login(example, log_in_with_sso):
    log_in_with_sso("li", groups=["accounts"])
    user, key_client = User.objects.filter(username="li"), example.create_api_client("li")
    user.get().groups.add(Group.objects.get(name="Shoppers"))
    for days, roles, status in [(29, ["Finance", "Shoppers"], "ok"), (31, ["Shoppers"], "denied")]:
        user.update(last_login=timezone.now() - timedelta(days=days))
        example.run_periodic_tasks()
        assert (
            get_roles_and_attributes("li")[0],
            key_client.call_tool("current_time")["status"],
        ) == (roles, status)
    log_in_with_sso("li", groups=["accounts"])
    example.run_periodic_tasks()
    assert key_client.call_tool("current_time")["status"] == "ok"


def test_signup_is_disabled(log_in_with_sso, example):
    browser = log_in_with_sso("stranger", groups=["visitors", "Sales"])
    assert "None of your groups" in browser.response.text
    assert browser.get("tools/").status_code == 401
    assert not User.objects.filter(username="stranger").exists()
    for path in ("signup/", "3rdparty/signup/", "password/reset/", "email/"):
        assert browser.get(f"/accounts/{path}").status_code == 404


@pytest.mark.parametrize("username", ["admin", "ADMIN", "ａｄｍｉｎ"])
def test_username_claim_does_not_link_existing_account(log_in_with_sso, username):
    browser = log_in_with_sso("mallory", preferred_username=username)
    assert "already an account" in browser.response.text
    assert browser.get("tools/").status_code == 401
    assert not Identity.objects.exists()


def test_email_claim_links_no_account_and_must_be_verified(log_in_with_sso):
    log_in_with_sso("kim", email="admin@example.com", email_verified="no")
    assert User.objects.get(username="kim").email == ""
    log_in_with_sso("kim", email="admin@example.com", email_verified="yes")
    user = Identity.objects.get().user
    assert (user.username, user.email, user.is_superuser) == ("kim", "admin@example.com", False)


def test_password_user_connects_own_account(example, log_in_with_sso):
    browser = example.create_session_client("finance")
    assert "Connect to Company" in browser.get("/accounts/password/").text
    log_in_with_sso("fay", browser, form={"connect": ""}, groups=["accounts"])
    assert browser.get("tools/").status_code == 200
    assert "<b>finance</b>" in log_in_with_sso("fay", groups=["accounts"]).response.text
    assert not User.objects.get(username="finance").check_password(PASSWORD)

    other_browser = log_in_with_sso(
        "fay", example.create_session_client("manager"), form={"connect": ""}
    )
    assert "already connected" in other_browser.response.text
    assert Identity.objects.get().user.username == "finance"


def test_deactivated_user_cannot_log_in(log_in_with_sso):
    log_in_with_sso("gone")
    User.objects.filter(username="gone").update(is_active=False)
    assert "blocked" in log_in_with_sso("gone").response.text


def test_callback_is_single_use_session_bound_and_redirects_locally(example, get_callback_path):
    browser, other_browser = Client(example.base_url), Client(example.base_url)
    callback_path = get_callback_path(browser, "sam", {"next": "//elsewhere.invalid/"})
    assert other_browser.get(callback_path).status_code == 403
    assert browser.get(callback_path, allow_redirects=False).headers["Location"] == "/"
    assert browser.get(callback_path).status_code == 403


def test_wrong_secret_or_issuer_shows_error(example, log_in_with_sso, oidc_provider):
    oidc_provider.secret = "wrong"
    oidc_provider.save()
    assert "Single sign-on failed" in log_in_with_sso("sam").response.text
    SignInProvider.objects.update(issuer=f"{example.base_url}/nothing")
    browser = Client(example.base_url)
    assert "Sign in with Company" in browser.get("/accounts/login/").text
    assert "Single sign-on failed" in browser.post(OIDC_LOGIN_PATH).text
    SignInProvider.objects.update(enabled=False)
    assert "Company" not in browser.get("/accounts/login/").text
    assert browser.post(OIDC_LOGIN_PATH).status_code == 404


def test_issuer_cannot_change_once_provider_has_users(admin, log_in_with_sso, oidc_provider):
    log_in_with_sso("sam")
    path = f"/admin/accounts/signinprovider/{oidc_provider.pk}/change/"
    assert (
        "Add another provider"
        in admin.post(path, data=make_provider_form("https://id.invalid")).text
    )


@pytest.mark.parametrize("overrides", [{"nonce": "another"}, {"sub": "another"}])
def test_id_token_with_wrong_nonce_or_subject_is_rejected(overrides):
    token = {"sub": "1", "nonce": "ours"}

    def extract_with_id_token(id_token):
        account = Mock(extra_data={"id_token": id_token, "userinfo": {"sub": "1", "groups": []}})
        return extract_claims(Mock(account=account, state={"data": "ours"}))

    assert extract_with_id_token(token) == token | {"groups": []}
    with pytest.raises(AuthenticationFailed):
        extract_with_id_token(token | overrides)
