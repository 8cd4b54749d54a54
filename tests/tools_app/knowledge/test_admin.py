from django.contrib.auth.models import Permission

from tests.support.databases import create_user, get_or_create_role
from tests.support.prerequisites import ROOT
from tests.tools_app.knowledge.conftest import add_manual, search_sources
from tools_app.access.grants import get_granted_roles
from tools_app.knowledge.models import Manual

MANUAL_ADMIN_URL = "/admin/knowledge/manual/"


def test_uploaded_manual_is_cited_by_page(admin, kim):
    pdf = (ROOT / "agentplatform/demo/seed/assets/product-manual.pdf").read_bytes()
    form = {"name": "Guide", "enabled": "on", "roles": get_or_create_role("kim").pk}
    admin.post(f"{MANUAL_ADMIN_URL}add/", data=form, files={"upload": ("guide.pdf", pdf)})
    assert search_sources(kim, "product manual")[0] == "Guide, page 1"


def test_unreadable_upload_is_rejected_and_old_passages_are_kept(admin, kim):
    manual = add_manual("Guide", {"1": "Pumps are blue."})
    form, files = {"name": "Guide", "enabled": "on"}, {"upload": ("guide.pdf", b"not a PDF")}
    assert (
        "damaged"
        in admin.post(f"{MANUAL_ADMIN_URL}{manual.pk}/change/", data=form, files=files).text
    )
    assert search_sources(kim, "pumps") == ["Guide, 1"]


def test_editor_can_neither_grant_nor_read_a_manual(site):
    manual, editor = add_manual("Guide", {"1": "Pumps are blue."}), create_user("editor")
    editor.is_staff = True
    editor.save()
    client, url = site.create_session_client("editor"), f"{MANUAL_ADMIN_URL}{manual.pk}/change/"
    for permission in ("view_manual", "change_manual"):
        editor.user_permissions.add(Permission.objects.get(codename=permission))
        text = client.get(url).text
        assert "manual.md" in text and "Pumps" not in text
    client.post(
        url, data={"name": "Renamed", "enabled": "on", "roles": get_or_create_role("editor").pk}
    )
    assert Manual.objects.get(pk=manual.pk).name == "Renamed"
    assert list(get_granted_roles(manual)) == [get_or_create_role("kim")]


def test_deleted_manual_is_removed_from_search(admin, kim):
    url = f"{MANUAL_ADMIN_URL}{add_manual('Guide', {'Colours': 'Pumps are blue.'}).pk}/delete/"
    assert search_sources(kim, "pumps") == ["Guide, Colours"]
    confirmation_page = admin.get(url).text
    assert "Guide" in confirmation_page and "Colours" not in confirmation_page
    admin.post(url, data={"post": "yes"})
    assert search_sources(kim, "pumps") == []
