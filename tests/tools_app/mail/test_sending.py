import ssl

import pytest
import trustme
from aiosmtpd.smtp import AuthResult
from django.contrib.auth.models import Group
from django.core.files.base import ContentFile
from django.core.mail import EmailMessage

from templates_app.models import Attachment, MailTemplate
from templates_app.storage import store_file
from templates_app.versions import publish_version
from tests.conftest import SYSTEM
from tests.support.prerequisites import wait_until
from tests.support.smtp import MailServer, find_free_port
from tests.tools_app.mail.conftest import (
    RECIPIENTS,
    request_thank_you_email,
    retry_queued_emails,
    send_approved_email,
)
from tools_app.access.grants import revoke_permissions
from tools_app.mail import smtp as smtp_module
from tools_app.mail.models import Account, OutboxMessage

pytestmark = pytest.mark.postgres


def test_values_cannot_inject_headers_or_html(sales, smtp):
    sales.wait_for_delivery(
        send_approved_email(
            sales, to=["Doe, Sam <sam@例子.example>"], name="Pat's <Tea> & Co\r\nBcc: x"
        )
    )
    (email,) = smtp.emails
    assert smtp.recipients == ["sam@xn--fsqu00a.example"]
    assert (email["Subject"], email["Bcc"]) == ("Thank you, Pat's <Tea> & Co Bcc: x", None)
    assert "Pat's <Tea> & Co" in email.get_body(["plain"]).get_content()
    assert "Pat&#x27;s &lt;Tea&gt; &amp; Co" in email.get_body(["html"]).get_content()
    assert [part.get_content_type() for part in email.walk()].count("text/html") == 1


def test_skipped_rows_are_reported_before_approval(sales, store_rows):
    addresses = ["a@example.com", " ", "用户@example.com", "A@EXAMPLE.com", "a@example.com,b@x.org"]
    result = store_rows(*({"Name": "Kim", "EMAIL": address} for address in addresses))
    card = sales.call_tool("send_email", template="thank_you", result=result)["card"]
    assert card["facts"]["To"] == "a@example.com"
    assert card["warnings"][:3] == [
        "Skipped, no address: row 2.",
        "Skipped, invalid address: row 3, 5.",
        "Skipped, duplicate of an earlier email: row 4.",
    ]


def test_variables_are_mapped_to_columns_and_missing_value_is_rejected(sales, store_rows):
    result = store_rows(
        {"firm": "Acme", "email": RECIPIENTS[0]}, {"firm": None, "email": RECIPIENTS[1]}
    )
    arguments = {"template": "thank_you", "result": result}
    assert "needs a value for: name" in sales.call_tool("send_email", **arguments)["error"]
    arguments["variables"] = {"name": "firm"}
    assert (
        "Row 2: There is no value for “name”" in sales.call_tool("send_email", **arguments)["error"]
    )
    card = sales.call_tool("send_email", **arguments, first=1)["card"]
    assert [preview["subject"] for preview in card["previews"]] == ["Thank you, Acme"]


def test_sent_email_uses_the_versions_that_were_previewed(sales, smtp):
    earlier_call = request_thank_you_email(sales, RECIPIENTS[:1])
    template, manual = MailTemplate.objects.get(name="thank_you"), Attachment.objects.get()
    template.subject = "Half-edited"
    template.save()
    assert request_thank_you_email(sales)["card"]["previews"][0]["subject"] == "Thank you, Kim"
    manual.file = store_file("三月 报告.pdf", ContentFile(b"%PDF new"))
    publish_version(template, SYSTEM), publish_version(manual, SYSTEM)

    sales.approve_call(earlier_call)
    sales.wait_for_delivery(earlier_call)
    sales.wait_for_delivery(send_approved_email(sales, to=RECIPIENTS[:1]))
    assert [
        (email["Subject"], next(email.iter_attachments()).get_filename()) for email in smtp.emails
    ] == [
        ("Thank you, Kim", "product-manual.pdf"),
        ("Half-edited", "三月 报告.pdf"),
    ]


def test_template_grant_is_rechecked_at_approval(sales, smtp):
    call = request_thank_you_email(sales)
    revoke_permissions(Group.objects.get(name="Sales"), MailTemplate.objects.all(), SYSTEM)
    assert (
        request_thank_you_email(sales)["status"] == sales.approve_call(call)["status"] == "denied"
    )
    assert set(OutboxMessage.objects.values_list("state", flat=True)) == {"held"}


def test_emails_approved_without_an_account_are_not_sent_later(example, sales, settings):
    call = send_approved_email(sales)
    assert "undelivered" in call["card"]["warnings"][0]
    with MailServer() as smtp:
        settings.EMAIL_URL = smtp.url
        example.run_periodic_tasks()
        sales.wait_for_delivery(send_approved_email(sales, to=["later@example.com"]))
    assert smtp.recipients == ["later@example.com"]
    assert sales.wait_for_delivery(call) == {"kept": 3}


def test_permanent_refusal_is_final_and_temporary_refusal_is_retried(example, sales, smtp):
    smtp.rcpt_responses = {RECIPIENTS[0]: "451 Try later", RECIPIENTS[1]: "550 No such user"}
    call = send_approved_email(sales)
    wait_until(lambda: OutboxMessage.objects.filter(state="sent"))
    smtp.rcpt_responses = {}
    wait_until(lambda: retry_queued_emails(example) or len(smtp.received) == 2)
    assert sales.wait_for_delivery(call) == {"sent": 2, "refused": 1}
    assert smtp.recipients == [RECIPIENTS[2], RECIPIENTS[0]]


def test_timeout_after_data_is_marked_unknown_and_not_retried(example, sales, smtp, monkeypatch):
    monkeypatch.setattr(smtp_module, "DATA_TIMEOUT_SECONDS", 0.5)
    smtp.stall_after_data = True
    call = send_approved_email(sales, to=RECIPIENTS[:1])
    assert sales.wait_for_delivery(call) == {"unknown": 1}
    example.run_periodic_tasks()
    assert (sales.wait_for_delivery(call), len(smtp.received)) == ({"unknown": 1}, 1)


def test_mail_command_declares_size_and_8bitmime(monkeypatch):
    async def handle_MAIL(self, server, session, envelope, address, options):
        declared.extend(options)
        envelope.mail_from = address
        return "250 OK"

    declared = []
    monkeypatch.setattr(MailServer, "handle_MAIL", handle_MAIL, raising=False)
    with MailServer(data_size_limit=2000) as smtp:
        account = Account(host="127.0.0.1", port=smtp.port, security="none", sender=RECIPIENTS[0])
        with smtp_module.SmtpSender(account) as smtp_sender:
            large, small = (
                smtp_sender.send(
                    smtp_sender.serialize_email(
                        EmailMessage("Hi", body, RECIPIENTS[0], RECIPIENTS[1:2])
                    )
                )
                for body in ("x\n" * 2000, "你好\n")
            )
    assert (large.state, large.error[:3], small.state) == ("failed", "552", "sent")
    assert declared == [f"SIZE={len(smtp.received[0][1])}", "BODY=8BITMIME"]


def test_emails_stay_queued_while_the_server_is_down(example, sales, settings):
    settings.EMAIL_URL = f"smtp://127.0.0.1:{find_free_port()}"
    call = send_approved_email(sales)
    wait_until(lambda: OutboxMessage.objects.filter(state="queued").exclude(problem=""))
    with MailServer() as smtp:
        settings.EMAIL_URL = smtp.url
        wait_until(lambda: retry_queued_emails(example) or len(smtp.received) == 3)
        assert sales.wait_for_delivery(call) == {"sent": 3}


@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_account_created_in_admin_sends_over_verified_tls(
    admin, sales, security, tmp_path, monkeypatch
):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    passwords = []

    def authenticate(server, session, envelope, mechanism, credentials):
        passwords.append(credentials.password)
        return AuthResult(success=credentials.password == b"hunter2", handled=False)

    options = (
        {"ssl_context": context, "auth_require_tls": False}
        if security == "tls"
        else {"tls_context": context}
    )
    with MailServer(authenticator=authenticate, **options) as smtp:
        form = {"host": "127.0.0.1", "port": smtp.port, "security": security, "username": "us"}
        form |= {"new_secret": "hunter2", "sender": "示例, Ltd <us@example.com>", "_send_test": ""}
        page = admin.post("/admin/mail/account/add/", data=form)
        assert "CERTIFICATE_VERIFY_FAILED" in page.text and passwords == []

        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        page = admin.post(page.url.removeprefix(admin.base_url), data=form | {"new_secret": ""})
        assert "accepted a test email" in page.text and "hunter2" not in page.text
        sales.wait_for_delivery(send_approved_email(sales, to=RECIPIENTS[:1]))
    assert (smtp.recipients, passwords) == (["admin@example.com", RECIPIENTS[0]], [b"hunter2"] * 2)
    assert smtp.emails[1]["From"].addresses[0].display_name == "示例, Ltd"
    assert "hunter2" not in str(list(Account.objects.values()))


@pytest.mark.parametrize(
    ("url", "port", "security"),
    [
        ("smtp://localhost", 25, "none"),
        ("smtp://host:2525", 2525, "starttls"),
        ("smtp://host:587", 587, "starttls"),
        ("smtp+tls://host", 587, "starttls"),
        ("smtps://host:465", 465, "tls"),
        ("smtp+ssl://host", 465, "tls"),
    ],
)
def test_email_url_determines_port_security_and_credentials(settings, url, port, security):
    settings.EMAIL_URL = url.replace("//", "//us%40example.com:p%2Fw@")
    account = smtp_module.get_environment_account()
    assert (account.port, account.security) == (port, security)
    assert (account.sender, account.secret) == ("us@example.com", "p/w")
