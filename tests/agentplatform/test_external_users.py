import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from django.contrib.auth import authenticate
from django.contrib.auth.models import Group, Permission, User
from django.http import HttpRequest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rest_framework.exceptions import AuthenticationFailed
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from agentplatform.accounts import jwt_authentication, signing_keys
from agentplatform.accounts.api_keys import create_api_key
from agentplatform.accounts.external_users import NO_ASSISTANT_ID, get_allowed_assistant_id
from agentplatform.accounts.models import ExternalUser, Issuer
from agentplatform.chat.models import Assistant
from audit_app.admin_mixins import get_change_url
from audit_app.models import AuditEntry
from tests.conftest import PASSWORD, SYSTEM
from tests.support.clients import ChatSocket, Client, extract_text
from tests.support.model import make_text_reply, make_tool_call_reply, merge_tool_call_replies
from tests.support.urls import iter_url_patterns
from tools_app.access.grants import APPROVE, grant_permissions
from tools_app.access.user_attributes import get_user_attributes
from tools_app.exceptions import Denied
from tools_app.models import Tool

SECRET = "a secret that the shop shares with us, and with nobody else at all"
SHOP_ORIGIN = "https://shop.example"


def build_issuer_form(**fields):
    form = {"name": "shop", "enabled": "on", "iss": SHOP_ORIGIN, "audience": "assistant"}
    form["role"] = Group.objects.get(name="Sales").pk
    form["assistant"] = Assistant.objects.get(name="back_office").pk
    form |= {"claims": "region = address.region\r\ncustomer = sub", "origins": SHOP_ORIGIN}
    return {name: value for name, value in (form | fields).items() if value is not None}


@pytest.fixture
def issuer(admin):
    admin.post("/admin/accounts/issuer/add/", data=build_issuer_form(new_secret=SECRET))
    return Issuer.objects.get()


def create_token(key=SECRET, algorithm="HS256", kid=None, **claims):
    defaults = {"iss": SHOP_ORIGIN, "aud": "assistant", "sub": "42", "exp": time.time() + 300}
    defaults["address"] = {"region": "East China"}
    payload = {name: value for name, value in (defaults | claims).items() if value is not None}
    return jwt.encode(payload, key, algorithm, headers={"kid": kid} if kid else None)


@pytest.fixture
def make_client(example, issuer):
    return lambda *signing_arguments, **claims: Client(
        example.base_url, create_token(*signing_arguments, **claims)
    )


@pytest.fixture
def cancelled_orders(add_tool):
    orders = []

    @add_tool()
    def cancel(order: int) -> None:
        """Cancel an order."""
        orders.append(order)

    return orders


def get_status_code(client, **headers):
    return client.get("conversations/", headers=headers).status_code


def open_browser_socket(site, token, origin=SHOP_ORIGIN):
    url = site.base_url.replace("http", "ws") + "/ws/chat/"
    return connect(url, subprotocols=["bearer", token], origin=origin, proxy=None)


def export_public_pem(key):
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def test_claims_filter_rows_and_sql_is_never_shown(make_client, model, sales):
    grant_permissions(Group.objects.get(name="Sales"), Tool.objects.filter(name="run_sql"), SYSTEM)
    steps = merge_tool_call_replies(
        make_tool_call_reply("query_records", source="sales", table="customers"),
        make_tool_call_reply("run_sql", sql="SELECT MAX(LENGTH(name)) FROM customers"),
        make_tool_call_reply("run_sql", sql="SELECT LENGTH(nonsense) FROM customers"),
    )
    model.set_script(steps, make_text_reply("Here."))
    kim = make_client()
    response, staff_response = kim.send_message(), sales.send_message()
    assert [call["status"] for call in response["tool_calls"]] == ["ok", "ok", "invalid"]
    assert (
        response["tool_calls"][0]["result"]["rows"]
        == staff_response["tool_calls"][0]["result"]["rows"]
    )
    assert response["tool_calls"][0]["result"]["total"] > 0
    assert "SELECT" in str(staff_response)
    with kim.open_socket() as socket:
        responses = [response, socket.send_message(), kim.stream_message()]
    responses += [kim.get_json(f"conversations/{response['conversation']}/")]
    responses += [kim.get_json(f"calls/{call['id']}/") for call in response["tool_calls"]]
    assert not re.search("SELECT|LENGTH|nonsense", str(responses), re.I)
    entries = AuditEntry.objects.filter(actor=ExternalUser.objects.get().username)
    assert {entry.entry_point for entry in entries} == {"outside"}
    call_without_claim = make_client(address=None).send_message()["tool_calls"][0]
    assert (call_without_claim["status"], call_without_claim["result"]) == ("denied", None)


def test_external_user_sees_and_approves_only_their_own_calls(make_client, model, cancelled_orders):
    model.set_script(make_tool_call_reply("cancel", order=7), make_text_reply("Cancelled."))
    kim, lee = make_client(), make_client(sub="43")
    response = kim.send_message()
    (call,) = response["tool_calls"]
    assert lee.get_json("approvals/")["results"] == lee.get_json("conversations/")["results"] == []
    assert lee.get(f"conversations/{response['conversation']}/").status_code == 404
    assert lee.post(f"calls/{call['id']}/approve/").status_code == 404
    assert kim.approve_call(*kim.get_json("approvals/")["results"])["status"] == "ok"
    assert (kim.wait_for_turn_end(response["conversation"])["answer"], cancelled_orders) == (
        "Cancelled.",
        [7],
    )

    grant_permissions(
        Group.objects.get(name="Sales"), Tool.objects.filter(name="cancel"), SYSTEM, APPROVE
    )
    assert lee.get("approvals/").status_code == 403


def test_external_user_can_use_only_the_issuers_assistant(make_client, issuer, model):
    storefront = Assistant.objects.get(name="storefront")
    grant_permissions(issuer.role, [storefront], SYSTEM)
    Issuer.objects.update(assistant=storefront)
    model.set_script(make_text_reply("Hello."))
    kim = make_client()
    assert [assistant["name"] for assistant in kim.get_json("assistants/")["results"]] == [
        "storefront"
    ]
    assert (
        kim.get_json(f"conversations/{kim.send_message()['conversation']}/")["assistant"]
        == "storefront"
    )
    assert kim.post("chat/", json={"message": "Hi", "assistant": "back_office"}).status_code == 403


def test_assistant_restriction_needs_no_query_for_staff(
    make_client, issuer, django_assert_num_queries
):
    assert get_status_code(make_client()) == 200
    kim, staff = User.objects.get(externaluser__subject="42"), User.objects.get(username="admin")
    with django_assert_num_queries(0):
        assert get_allowed_assistant_id(staff) is None
    assert get_allowed_assistant_id(kim) == issuer.assistant_id
    Issuer.objects.update(enabled=False)
    assert get_allowed_assistant_id(kim) == NO_ASSISTANT_ID


def list_api_paths():
    for route, _view in iter_url_patterns():
        if route.startswith("api/v1/"):
            path = re.sub(r"<uuid:\w+>", str(uuid4()), f"/{route.removesuffix('$')}")
            yield re.sub(r"\(\?P<.*?\)|<.*?>", "1", path)


def test_other_routes_are_forbidden_regardless_of_role_permissions(make_client, issuer):
    issuer.role.permissions.set(Permission.objects.all())
    kim, paths = make_client(), list(list_api_paths())
    forbidden_paths = [
        path for path in paths if not jwt_authentication.EXTERNAL_USER_ROUTES.fullmatch(path)
    ]
    assert {"/api/v1/tools/1/call/", "/api/v1/results/1/", "/api/v1/bounces/"} <= set(
        forbidden_paths
    )
    for path in [*forbidden_paths, "/metrics"]:
        assert "Outside users can only" in kim.post(path).text, path
    assert not jwt_authentication.EXTERNAL_USER_ROUTES.fullmatch("/api/v1/handovers/")
    assert kim.post("/mcp").status_code == 401
    for page in ("/", "/admin/"):
        assert "/login/" in kim.get(page).url


def test_subject_never_maps_to_a_staff_or_other_issuers_account(make_client, admin):
    other_form = build_issuer_form(name="other", iss="other", new_secret=SECRET[::-1])
    admin.post("/admin/accounts/issuer/add/", data=other_form)
    for _ in range(2):
        assert get_status_code(make_client(sub="admin")) == 200
        assert get_status_code(make_client(SECRET[::-1], sub="admin", iss="other")) == 200
    assert get_status_code(make_client(sub="admin", iss="other")) == 401
    assert ExternalUser.objects.filter(subject="admin").count() == 2

    user = User.objects.get(externaluser__issuer__name="shop")
    form = {"password1": PASSWORD, "password2": PASSWORD, "usable_password": "true"}
    assert admin.post(f"/admin/auth/user/{user.pk}/password/", data=form).status_code == 404
    user.set_password(PASSWORD)
    user.is_staff = True
    user.save()
    assert not user.is_staff
    assert authenticate(HttpRequest(), username=user.username, password=PASSWORD) is None
    with pytest.raises(Denied):
        create_api_key(user, SYSTEM)


def test_attributes_are_updated_from_token_claims(make_client):
    Issuer.objects.update(claims="tier = https://shop.example/tier\ncustomer = sub")
    for tiers, expected in ((["gold", 2], ("2", "gold")), (True, ("true",)), (None, None)):
        assert get_status_code(make_client(**{"https://shop.example/tier": tiers})) == 200
        attributes = get_user_attributes(User.objects.get(externaluser__subject="42"))
        assert (attributes.get("tier"), attributes["customer"]) == (expected, ("42",))


def test_invalid_tokens_are_rejected_and_create_no_account(make_client):
    invalid_claims = [
        {"exp": time.time() - 60},
        {"exp": None},
        {"nbf": time.time() + 600},
        {"aud": None},
    ]
    invalid_claims += [{"aud": "other"}, {"iss": "other\0"}, {"iss": None}, {"padding": "x" * 7000}]
    invalid_claims += [{"sub": sub} for sub in (None, "", 42, "a\0", "x" * 256)]
    invalid_claims += [{"address": {"region": region}} for region in ({"a": 1}, "x" * 201, "a\0")]
    for claims in invalid_claims:
        assert get_status_code(make_client(**claims)) == 401, claims
    assert (
        get_status_code(make_client(SECRET[::-1]))
        == get_status_code(make_client(None, "none"))
        == 401
    )
    assert not ExternalUser.objects.exists()


JSON_VALUES = st.recursive(
    st.sampled_from([None, 1, 1e999, "", "HS256", "RS256", SHOP_ORIGIN]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner),
    max_leaves=3,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    header=st.dictionaries(st.sampled_from(["alg", "kid", "crit", "b64"]), JSON_VALUES),
    claims=st.dictionaries(st.sampled_from(["iss", "aud", "exp", "sub"]), JSON_VALUES),
)
def test_unsigned_token_always_raises_authentication_failed(issuer, header, claims):
    parts = [
        json.dumps({"alg": "HS256"} | header),
        json.dumps({"iss": SHOP_ORIGIN} | claims),
        "guess",
    ]
    unsigned_token = b".".join(jwt.utils.base64url_encode(part.encode()) for part in parts)
    with pytest.raises(AuthenticationFailed):
        jwt_authentication.verify_jwt(unsigned_token.decode(), allow_fetch=True)


def test_public_key_type_determines_the_algorithm(make_client, issuer, admin):
    keys = {
        "RS256": rsa.generate_private_key(65537, 2048),
        "ES256": ec.generate_private_key(ec.SECP256R1()),
        "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    }
    for algorithm, key in keys.items():
        admin.post(
            get_change_url(issuer), data=build_issuer_form(public_key=export_public_pem(key))
        )
        assert [m for m in keys if get_status_code(make_client(keys[m], m)) != 401] == [algorithm]
        assert get_status_code(make_client()) == 401


class JwksHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        keys = [
            jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": kid}
            for kid, key in self.server.keys.items()
        ]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"keys": keys}).encode())

    def log_message(self, *arguments):
        pass


def test_jwks_is_cached_and_refetched_after_key_rotation(
    example, make_client, issuer, admin, monkeypatch
):
    old, new = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    with ThreadingHTTPServer(("127.0.0.1", 0), JwksHandler) as server:
        server.keys, server.request_count = {"old": old}, 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        jwks_url = f"http://127.0.0.1:{server.server_port}/keys"
        admin.post(get_change_url(issuer), data=build_issuer_form(jwks_url=jwks_url))
        with open_browser_socket(example, create_token(old, "ES256", "old")):
            assert get_status_code(make_client(old, "ES256", "old")) == 200
        assert {get_status_code(make_client(new, "ES256", kid)) for kid in ("old", "new", "x")} == {
            401
        }
        assert server.request_count == 1

        monkeypatch.setattr(signing_keys, "MIN_FETCH_INTERVAL_SECONDS", 0)
        server.keys = {"new": new}
        assert get_status_code(make_client(new, "ES256", "new")) == 200
        assert get_status_code(make_client(old, "ES256", "old")) == 401
        # While the JWKS endpoint has no valid keys, the cached keys stay usable for a limited time.
        server.keys = {}
        monkeypatch.setattr(signing_keys, "REFRESH_INTERVAL_SECONDS", 0)
        assert get_status_code(make_client(new, "ES256", "new")) == 200
        monkeypatch.setattr(signing_keys, "MAX_KEY_AGE_SECONDS", 0)
        assert get_status_code(make_client(new, "ES256", "new")) == 401
        server.shutdown()


def test_tokens_are_accepted_only_from_the_issuers_origins(example, make_client, model):
    def get_allowed_origin(algorithm, path, origin, client=None):
        client = client or Client(example.base_url)
        headers = client.request(algorithm, path, headers={"Origin": origin}).headers
        assert "Access-Control-Allow-Credentials" not in headers
        return headers.get("Access-Control-Allow-Origin")

    assert get_allowed_origin("OPTIONS", "chat/", SHOP_ORIGIN) == SHOP_ORIGIN
    assert (
        get_allowed_origin("GET", "conversations/", SHOP_ORIGIN, make_client(exp=1)) == SHOP_ORIGIN
    )
    assert (
        get_allowed_origin("OPTIONS", "tools/", SHOP_ORIGIN)
        is get_allowed_origin("OPTIONS", "chat/", "null")
        is None
    )
    assert (
        get_allowed_origin(
            "GET", "conversations/", SHOP_ORIGIN, example.create_session_client("finance")
        )
        is None
    )
    assert get_status_code(make_client(), Origin=SHOP_ORIGIN) == 200
    assert get_status_code(make_client(), Origin=f"{SHOP_ORIGIN}.other.example") == 403

    model.set_script(make_text_reply("Hello."))
    with open_browser_socket(example, create_token()) as connection:
        assert extract_text(ChatSocket(connection).send_message()) == "Hello."
    for invalid_arguments in (
        (create_token(), "https://other.example"),
        (create_token(exp=1),),
        ("no-token",),
    ):
        with pytest.raises(InvalidStatus), open_browser_socket(example, *invalid_arguments):
            pass


def test_websocket_handshake_returns_the_bearer_subprotocol(example, issuer):
    with open_browser_socket(example, create_token()) as connection:
        assert connection.subprotocol == "bearer"


def test_disabling_issuer_or_account_revokes_access(make_client, issuer, admin, model):
    model.set_script(
        make_tool_call_reply("query_records", source="sales", table="regions"),
        make_text_reply("Here."),
    )
    kim = make_client()
    assert kim.send_message()["status"] == "done"
    with kim.open_socket() as socket:
        admin.post(get_change_url(issuer), data=build_issuer_form(enabled=None))
        with pytest.raises(ConnectionClosed):
            socket.send_message()
    account = ExternalUser.objects.get()
    assert (get_status_code(kim), list(account.groups.all())) == (401, [])
    admin.post(get_change_url(issuer), data=build_issuer_form())
    assert (get_status_code(kim), list(account.groups.all())) == (200, [issuer.role])

    admin.post(get_change_url(account), data={})
    assert (get_status_code(kim), get_status_code(make_client(sub="43"))) == (401, 200)
    admin.post(get_change_url(issuer).replace("change", "delete"), data={"post": "yes"})
    assert get_status_code(make_client(sub="43")) == 401
    assert not User.objects.filter(username__startswith="outside:").exists()


def test_issuer_form_rejects_unsafe_settings_and_non_superusers(example, admin):
    managers, shoppers = (Group.objects.get(name=name).pk for name in ("Managers", "Shoppers"))
    weak_key = export_public_pem(rsa.generate_private_key(65537, 1024))
    for fields, expected_error in [
        ({"new_secret": ""}, "exactly one of"),
        ({"new_secret": "short"}, "could be guessed"),
        ({"public_key": weak_key}, "2,048 bits"),
        ({"jwks_url": "http://shop.example/keys"}, "starts with https"),
        ({"claims": "email = email"}, "from the account itself"),
        ({"origins": "*"}, "no path or *"),
        ({"role": managers}, "approves other people"),
        ({"role": shoppers}, "Grant it to that role"),
    ]:
        form = build_issuer_form(new_secret=SECRET) | fields
        assert expected_error in admin.post("/admin/accounts/issuer/add/", data=form).text
    User.objects.create_user("editor", is_staff=True).user_permissions.set(Permission.objects.all())
    form = build_issuer_form(new_secret=SECRET)
    assert (
        example.create_session_client("editor")
        .post("/admin/accounts/issuer/add/", form)
        .status_code
        == 403
    )
    assert not Issuer.objects.exists()


def test_external_shopper_sees_only_own_orders_and_no_workflows(make_client, model):
    Issuer.objects.update(
        role=Group.objects.get(name="Shoppers"),
        assistant=Assistant.objects.get(name="storefront"),
        claims="customer_id = sub",
    )
    model.set_script(make_tool_call_reply("my_orders"), make_text_reply("Here."))
    assert "S5004" in str(make_client(sub="1001").send_message()["tool_calls"])
    assert "S500" not in str(make_client(sub="someone else").send_message()["tool_calls"])
    assert make_client().get("workflows/").status_code == 403


def test_new_issuer_gets_default_message_quotas(admin, issuer, make_client, model):
    quotas = issuer.role.quotas.filter(meter__startswith="messages")
    assert sorted(map(str, quotas)) == ["Messages a day: 200", "Messages a minute: 20"]
    quotas.filter(meter="messages_day").update(amount=1)
    model.set_script(make_text_reply("Hello."))
    make_client().send_message()
    assert make_client().post("chat/", json={"message": "Again."}).status_code == 429
    quotas.delete()
    admin.post(get_change_url(issuer), data=build_issuer_form(audience="changed"))
    assert (Issuer.objects.get().audience, quotas.count()) == ("changed", 0)
