"""Seed data for the demo's layouts, templates and product manual."""

from pathlib import Path
from typing import Any

from django.core.files import File

from agentplatform.demo.models import create_demo_object
from audit_app.recording import Actor
from templates_app.models import Attachment, DocumentTemplate, Layout, MailTemplate, StoredFile
from templates_app.storage import store_file
from templates_app.versions import publish_version
from tools_app.files.text_extraction import extract_text
from tools_app.knowledge.manuals import replace_passages
from tools_app.knowledge.models import Manual

ASSETS_DIRECTORY = Path(__file__).with_name("assets")
NAME_SAMPLE = "name = Suzhou Jadewell Machinery"
OVERDUE_SAMPLES = (
    f"{NAME_SAMPLE}\nrows.order_id = 1042 | 1107\nrows.due_on = 2026-03-02 | 2026-03-19\n"
    "rows.owed = 12500.00 | 860.50"
)


def store_asset(name: str) -> StoredFile:
    with (ASSETS_DIRECTORY / name).open("rb") as file:
        return store_file(name, File(file))


def create_from_html_asset(model: Any, name: str, **fields: Any) -> Any:
    html = (ASSETS_DIRECTORY / f"{name}.html").read_text(encoding="utf-8")
    return create_demo_object(model, name=name, html=html, **fields)


def create_templates(actor: Actor) -> dict[str, Any]:
    manual = create_demo_object(
        Attachment, name="product_manual", file=store_asset("product-manual.pdf"), shared=True
    )
    plain_layout = create_from_html_asset(Layout, "plain")
    letterhead = create_from_html_asset(Layout, "letterhead", file=store_asset("logo.png"))
    statement = create_from_html_asset(
        DocumentTemplate, "statement", layout=letterhead, samples=OVERDUE_SAMPLES
    )
    thank_you = create_from_html_asset(
        MailTemplate,
        "thank_you",
        description="A thank-you letter to a customer (感谢信).",
        subject="Thank you, {{ name }}",
        layout=plain_layout,
        samples=NAME_SAMPLE,
    )
    thank_you.attachments.add(manual)
    overdue = create_from_html_asset(
        MailTemplate,
        "overdue",
        description="A reminder of overdue orders (催款函).",
        subject="Your statement of account",
        layout=letterhead,
        document=statement,
        samples=OVERDUE_SAMPLES,
    )
    records = [manual, plain_layout, letterhead, statement, thank_you, overdue]
    for record in records:
        publish_version(record, actor)
    return {record.name: record for record in records}


def create_manual() -> Manual:
    manual = create_demo_object(Manual, name="Product manual")
    path = ASSETS_DIRECTORY / "product-manual.pdf"
    replace_passages(manual, path.name, extract_text(path.name, path.read_bytes()))
    return manual
