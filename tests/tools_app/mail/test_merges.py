import time
from collections import Counter
from io import BytesIO

import pytest
from django.contrib.auth.models import Group, Permission, User
from pypdf import PdfReader

from agentplatform.core.tasks import shutdown_event
from templates_app.models import Attachment, Layout, MailTemplate
from templates_app.versions import publish_version
from tests.conftest import SYSTEM
from tests.support.databases import create_temporary_database
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.prerequisites import require_pango, wait_until
from tests.tools_app.mail.conftest import (
    RECIPIENTS,
    make_addresses,
    request_thank_you_email,
    send_approved_email,
)
from tools_app.access.grants import grant_permissions
from tools_app.mail.models import Account, AllowedDomain, OutboxMessage, Suppression
from tools_app.models import Quota


def create_template(variants=(), **fields):
    mail_template = MailTemplate.objects.create(name="note", **{"subject": "Hello"} | fields)
    for variant in variants:
        mail_template.variants.create(**variant)
    publish_version(mail_template, SYSTEM)
    grant_permissions(Group.objects.get(name="Sales"), [mail_template], SYSTEM)


def test_each_overdue_customer_gets_their_own_statement(finance, smtp):
    require_pango()
    name_filters = [
        {"column": "name", "op": "contains", "value": "Ningbo J"},
        {"column": "name", "op": "starts_with", "value": "Suzhou J"},
    ]
    result = finance.get_tool_result(
        "query_records",
        table="overdue_orders",
        filters=[{"any_of": name_filters}],
        order_by="order_id",
    )
    call = finance.call_tool("send_email", template="overdue", result=result["id"])
    finance.approve_call(call)
    finance.wait_for_delivery(call)

    amounts_by_address = {}
    for _name, address, order, _due, amount in result["rows"]:
        amounts_by_address.setdefault(address, {})[str(order)] = float(amount)
    assert smtp.recipients == list(amounts_by_address) and 1 < len(amounts_by_address) < len(
        result["rows"]
    )
    for email, orders, preview in zip(
        smtp.emails, amounts_by_address.values(), call["card"]["previews"], strict=True
    ):
        (statement,) = email.iter_attachments()
        text = PdfReader(BytesIO(statement.get_content())).pages[0].extract_text()
        assert {str(row[2]) for row in result["rows"]} & set(text.split()) == orders.keys()
        assert f"{sum(orders.values()):,.2f}" in text and "对账单" in text
        response = finance.get(f"calls/{call['id']}/files/{preview['files'][0]['id']}/")
        assert PdfReader(BytesIO(response.content)).pages[0].extract_text() == text

        (logo,) = (part for part in email.walk() if part.get_content_type() == "image/png")
        assert f"cid:{logo['Content-ID'].strip('<>')}" in email.get_body(["html"]).get_content()
        assert "data:image/png" in preview["html"]


def test_customers_sharing_an_address_never_get_each_others_rows(sales, store_rows):
    create_template(html="${name}: {{ table }}")
    shared = [{"name": name, "email": RECIPIENTS[0], "due": "<1>"} for name in ("A", "A", "B")]
    assert (
        "rows 1 and 3"
        in sales.call_tool("send_email", template="note", result=store_rows(*shared))["error"]
    )
    (preview,) = sales.call_tool("send_email", template="note", result=store_rows(*shared[:2]))[
        "card"
    ]["previews"]
    assert preview["html"].count("&lt;1&gt;") == 2 and "@" not in preview["html"]


def test_variant_is_chosen_by_value_or_by_weight(admin, sales, store_rows):
    create_template(
        [{"name": "zh", "when": "zh, CN", "subject": "你好"}], text="Hi", variant_by="language"
    )
    result = store_rows(
        *(
            {"email": to, "language": language}
            for to, language in zip(RECIPIENTS, ["cn", "en", None], strict=True)
        )
    )
    call = sales.call_tool("send_email", template="note", result=result)
    assert [preview["subject"] for preview in call["card"]["previews"]] == [
        "你好",
        "Hello",
        "Hello",
    ]
    assert call["card"]["facts"]["Variants"] == "original: 2, zh: 1"
    sales.approve_call(call)
    template = MailTemplate.objects.get(name="note")
    assert (
        "zh · Not delivered: no mail account: 1"
        in admin.get(f"/admin/templates_app/mailtemplate/{template.pk}/change/").text
    )

    template.variant_by, template.weight = "", 3
    publish_version(template, SYSTEM)
    OutboxMessage.objects.all().delete()
    for _repetition in range(2):
        sales.call_tool("send_email", template="note", to=make_addresses(190))
    assert set(Counter(OutboxMessage.objects.values_list("address", "variant")).values()) == {2}
    assert 0.15 < OutboxMessage.objects.filter(variant="zh").count() / 380 < 0.35


def test_subject_cc_reply_to_and_attachments_are_applied_or_rejected(sales, finance, smtp):
    create_template(text="Hi", allow_subject=True)
    export = sales.get_tool_result(
        "export_result",
        result=sales.get_tool_result("query_records", table="regions")["id"],
        format="csv",
    )
    arguments = {
        "to": RECIPIENTS[0],
        "subject": "{{ as }} typed\nBcc: x",
        "cc": RECIPIENTS[1],
        "reply_to": RECIPIENTS[2],
    }
    call = sales.call_tool(
        "send_email", template="note", attachments=[export["id"], "Product Manual"], **arguments
    )
    sales.approve_call(call)
    sales.wait_for_delivery(call)
    (email,) = smtp.emails
    assert (smtp.recipients, email["Cc"], email["Reply-To"]) == (
        RECIPIENTS[:2],
        RECIPIENTS[1],
        RECIPIENTS[2],
    )
    assert email["Subject"] == "{{ as }} typed Bcc: x"
    files = {
        part.get_filename(): part.get_payload(decode=True) for part in email.iter_attachments()
    }
    assert (
        files.keys() == {"product-manual.pdf", "result.csv"}
        and len(files["result.csv"]) == export["size"]
    )

    Attachment.objects.update(shared=False)
    valid_arguments = {"template": "thank_you", "to": RECIPIENTS, "data": {"name": "A"}}
    for client, invalid_arguments in [
        (sales, valid_arguments | {"subject": "Mine"}),
        (sales, valid_arguments | {"cc": ["not an address"]}),
        (sales, valid_arguments | {"attachments": ["statement"]}),
        (sales, {"template": "note", "to": RECIPIENTS, "attachments": ["product_manual"]}),
        (finance, valid_arguments | {"attachments": [export["id"]]}),
    ]:
        assert client.call_tool("send_email", **invalid_arguments)["status"] == "invalid", (
            invalid_arguments
        )


def test_published_layout_applies_only_to_calls_prepared_later(sales):
    earlier_call, layout = request_thank_you_email(sales), Layout.objects.get(name="plain")
    layout.html = "{{ content }}<p>New footer</p>"
    publish_version(layout, SYSTEM)
    assert "New footer" in request_thank_you_email(sales)["card"]["previews"][0]["text"]
    assert "New footer" not in str(sales.approve_call(earlier_call))


def test_refusals_and_bounces_add_to_the_suppression_list(example, sales, smtp):
    smtp.rcpt_responses = {
        RECIPIENTS[0]: "550 5.1.1 Gone",
        RECIPIENTS[1]: "550 5.7.1 Relaying denied: user unknown",
    }
    call = send_approved_email(sales)
    assert sales.wait_for_delivery(call) == {"refused": 2, "sent": 1}
    assert request_thank_you_email(sales)["card"]["warnings"] == [
        "Skipped, on the suppression list: row 1.",
        "Received this template in the last 30 days: row 3.",
    ]

    bounce = {"message_id": smtp.emails[0]["Message-ID"].strip("<>"), "reason": "Gone"}
    assert sales.post("bounces/", json=bounce).status_code == 403
    User.objects.get(username="sales_east").user_permissions.add(
        Permission.objects.get(codename="add_suppression")
    )
    pending_call = request_thank_you_email(sales, ["Later@example.com"])
    for body, status in [
        (bounce, 204),
        ({"address": "later@example.com", "message_id": "the-providers-own@y"}, 204),
        ({"address": RECIPIENTS[1], "permanent": False}, 204),
        ({"message_id": "1.x@y"}, 404),
        ({}, 400),
    ]:
        assert sales.post("bounces/", json=body).status_code == status
    assert {suppression.address for suppression in Suppression.objects.all()} == {
        RECIPIENTS[0],
        RECIPIENTS[2],
        "later@example.com",
    }
    assert sales.wait_for_delivery(call) == {"refused": 2, "bounced": 1}
    sales.approve_call(pending_call)
    assert sales.wait_for_delivery(pending_call) == {"cancelled": 1}


def test_domain_allowlist_and_daily_quota_are_rechecked_at_approval(sales):
    role = Group.objects.get(name="Sales")
    User.objects.get(username="sales_east").groups.add(Group.objects.get(name="Shoppers"))
    disallowed_call = request_thank_you_email(sales, ["a@example.org"])
    AllowedDomain.objects.create(role=role, domain="example.com")
    assert (
        sales.approve_call(disallowed_call)["status"]
        == request_thank_you_email(sales, ["a@badexample.com"])["status"]
        == "denied"
    )

    Quota.objects.filter(role=role).update(amount=4)
    first = request_thank_you_email(sales)
    second = request_thank_you_email(sales, ["a@mail.example.com", "b@example.com"])
    assert [sales.approve_call(call)["status"] for call in (first, second)] == ["ok", "denied"]
    assert "1 more recipients today" in request_thank_you_email(sales)["error"]


def test_rate_limit_is_enforced_and_running_merge_can_be_cancelled(sales, smtp, monkeypatch):
    timeouts = []
    monkeypatch.setattr(
        shutdown_event,
        "wait",
        lambda timeout: timeouts.append(timeout) or time.sleep(0.2),
    )
    Account.objects.create(
        host="127.0.0.1", port=smtp.port, security="none", sender="us@example.com", per_minute=1
    )
    call = send_approved_email(sales, to=make_addresses(20))
    wait_until(lambda: len(smtp.received) >= 2)
    sales.send_json(f"calls/{call['id']}/cancel/")
    progress = sales.wait_for_delivery(call)
    assert progress == {"sent": len(smtp.received), "cancelled": 20 - len(smtp.received)}
    assert 30 < timeouts[1] <= 60 and smtp.connection_count == 1
    assert sales.post(f"calls/{call['id']}/cancel/").status_code == 409


def test_resend_action_requeues_only_failed_emails(admin, sales, smtp):
    smtp.rcpt_responses = {RECIPIENTS[1]: "554 Not today"}
    call = send_approved_email(sales)
    sales.wait_for_delivery(call)
    smtp.rcpt_responses = {}
    message_ids = list(OutboxMessage.objects.values_list("pk", flat=True))
    admin.post(
        "/admin/mail/outboxmessage/",
        data={"action": "resend_messages", "_selected_action": message_ids},
    )
    assert sales.wait_for_delivery(call) == {"sent": 3}
    assert smtp.recipients == [RECIPIENTS[0], RECIPIENTS[2], RECIPIENTS[1]]


def test_model_traffic_does_not_grow_with_recipient_count(finance, model, tmp_path):
    with create_temporary_database("sqlite", tmp_path) as database:
        database.run("CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT, email TEXT)")
        database.insert_rows(
            "people", [(n, f"Person {n}", to) for n, to in enumerate(make_addresses(3000))]
        )
        database.register_source(allowed_role="Finance")
        sizes = {}
        for count in (10, 3000):
            model.reset()
            send_reply = make_tool_call_reply("send_email", template="thank_you", result="$RESULT")
            model.set_script(
                make_tool_call_reply("query_records", table="people", limit=count),
                send_reply,
                make_text_reply("Done."),
            )
            assert (
                finance.send_message()["tool_calls"][1]["card"]["title"] == f"Send {count} emails"
            )
            sizes[count] = model.stats.bytes_received + model.stats.bytes_generated
    assert sizes[3000] == pytest.approx(sizes[10], rel=0.01)
