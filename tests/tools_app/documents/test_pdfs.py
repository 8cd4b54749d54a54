from io import BytesIO
from zipfile import ZipFile

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.core import signing
from pypdf import PdfReader

from templates_app.models import DocumentTemplate
from templates_app.versions import publish_version
from tests.conftest import SYSTEM
from tests.support.clients import Client
from tests.support.prerequisites import require_pango
from tests.support.webhook import run_webhook_server
from tests.tools_app.mail.conftest import request_thank_you_email, store_rows  # noqa: F401
from tools_app.access.grants import grant_permissions


@pytest.fixture
def render_pdf(sales):
    require_pango()

    def render(html, **arguments):
        template = DocumentTemplate.objects.create(name="list", html=html)
        publish_version(template, SYSTEM)
        grant_permissions(Group.objects.get(name="Sales"), [template], SYSTEM)
        call = sales.call_tool("make_pdf", template="list", **arguments)
        assert call["status"] == "ok", call["error"]
        return BytesIO(sales.get(f"calls/{call['id']}/files/{call['result']['id']}/").content)

    return render


@pytest.mark.full
def test_long_table_repeats_headers_numbers_pages_and_keeps_all_text(render_pdf, store_rows):  # noqa: F811
    cells = ["x <y & z office", "华" * 8000, "w" * 8000, *(f"line {n}" for n in range(80))]
    pages = PdfReader(
        render_pdf("<b>粗体</b>{{ table }}", result=store_rows(*({"备注": c} for c in cells)))
    ).pages
    texts = [page.extract_text() for page in pages]
    assert len(pages) > 3 and b"2 Tr" in pages[0].get_contents().get_data(), "bold is outlined"
    for page_number, text in enumerate(texts[1:], 2):
        assert "备注" in text and f"{page_number} / {len(pages)}" in text
    full_text = "".join(texts)
    assert "x <y & z office" in full_text and (full_text.count("华"), full_text.count("w")) == (
        8000,
        8000,
    )
    assert max(map(len, full_text.splitlines())) < 150, "long cells wrap"
    assert all("Noto" in font["/BaseFont"] for font in pages[0]["/Resources"]["/Font"].values())


def test_each_argument_makes_one_pdf_per_distinct_value(render_pdf, store_rows):  # noqa: F811
    result = store_rows({"name": "../A", "n": 1}, {"name": "B", "n": 2}, {"name": "../A", "n": 3})
    archive = ZipFile(
        render_pdf('{{ name }} owes {{ rows|total:"n" }}', result=result, each="name")
    )
    texts = {
        name: PdfReader(archive.open(name)).pages[0].extract_text() for name in archive.namelist()
    }
    assert [text.splitlines()[0] for text in texts.values()] == ["../A owes 4", "B owes 2"]
    assert not any("/" in name for name in texts)


def test_template_cannot_read_files_or_access_the_network(render_pdf, tmp_path):
    (tmp_path / "private.txt").write_text("canary")
    with run_webhook_server() as server:
        server.verify_request = lambda *request: server.posts.append(request)
        link = f'<link rel="attachment" href="{(tmp_path / "private.txt").as_uri()}">'
        document = PdfReader(
            render_pdf(f'{link}<img src="{server.url}">{{{{ a }}}}', data={"a": "Hello"})
        )
    assert (dict(document.attachments), server.posts) == ({}, [])
    assert document.pages[0].extract_text().startswith("Hello")


def test_signed_link_expires_after_two_hours_or_user_deactivation(
    example, sales, finance, monkeypatch
):
    call = request_thank_you_email(sales)
    path = f"calls/{call['id']}/files/{call['card']['files'][0]['id']}/link/"
    assert finance.post(path).status_code == 404
    link = "/files/" + sales.send_json(path)["url"].partition("/files/")[2]
    anonymous_client = Client(example.base_url)
    assert anonymous_client.get(link).content.startswith(b"%PDF")
    assert anonymous_client.get(link[:-3] + "xx/").status_code == 404

    with monkeypatch.context() as patch:
        expired_timestamp = signing.b62_encode(int(signing.time.time()) - 7201)
        patch.setattr(signing.TimestampSigner, "timestamp", lambda self: expired_timestamp)
        expired_link = "/files/" + sales.send_json(path)["url"].partition("/files/")[2]
    assert anonymous_client.get(expired_link).status_code == 404
    User.objects.filter(username="sales_east").update(is_active=False)
    assert anonymous_client.get(link).status_code == 404


def test_attachment_upload_requires_permission_and_is_idempotent(sales, finance, settings):
    def upload_manual(content):
        return finance.put(
            "attachments/product_manual/", files={"file": ("三月 手册.pdf", content)}
        )

    assert upload_manual(b"%PDF 2").status_code == 403
    User.objects.get(username="finance").user_permissions.add(
        Permission.objects.get(codename="change_attachment")
    )
    initial_file_count = len(list(settings.MEDIA_ROOT.iterdir()))
    assert [upload_manual(b"%PDF of tonight").json()["version"] for _attempt in range(2)] == [2, 2]
    assert len(list(settings.MEDIA_ROOT.iterdir())) == initial_file_count + 1
    assert upload_manual(b"").status_code == 400
    assert request_thank_you_email(sales)["card"]["files"][0]["name"] == "三月 手册.pdf"
