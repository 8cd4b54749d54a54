import html
import re
from contextlib import suppress
from io import BytesIO

import pytest
from django.contrib.auth.models import Group, User
from hypothesis import given
from hypothesis import strategies as st

from agentplatform.accounts.user_import import read_sheet
from audit_app.models import AuditEntry
from tests.support.clients import Client
from tools_app.documents.spreadsheets import write_xlsx
from tools_app.exceptions import Invalid

IMPORT_PATH = "/admin/auth/user/import/"
USERS_CSV = """User name,E-mail,First name,Roles,Region,Cost centre
mei,mei@example.com,陈梅,sales; Interns,East China;North China,1.10
Sales_East,east@example.com,,Finance,,007
"""
NEW_PASSWORD_FORM = dict.fromkeys(["new_password1", "new_password2"], "a good long password")


def preview_import(admin, content, filename="people.csv"):
    return html.unescape(admin.post(IMPORT_PATH, files={"file": (filename, content)}).text)


def confirm_import(admin, page):
    return admin.post(
        IMPORT_PATH, data={"seen": re.search(r'name="seen" value="(\w+)', page)[1]}
    ).text


def find_password_links(page):
    return re.findall(r"/accounts/password/\w+/[\w-]+/", page)


def get_user_summary(username):
    user = User.objects.get(username=username)
    return [user.email, *sorted(map(str, user.groups.all())), *map(str, user.attributes.all())]


@pytest.mark.parametrize("filename", ["people.csv", "people.xlsx"])
def test_file_is_previewed_then_imported(admin, filename):
    content = USERS_CSV
    if filename.endswith("xlsx"):
        header, *rows = (line.split(",") for line in USERS_CSV.splitlines())
        write_xlsx(file := BytesIO(), header, rows)
        content = file.getvalue()
    before = get_user_summary("sales_east")
    page = preview_import(admin, content, filename)
    assert "New: 1. Changed: 1." in page and "no rights: Interns" in page
    assert "<del>Sales</del>" in page and "<ins>Finance</ins>" in page
    assert (
        get_user_summary("sales_east") == before
        and not Group.objects.filter(name="Interns").exists()
    )

    assert len(find_password_links(confirm_import(admin, page))) == 1
    assert get_user_summary("mei") == [
        *("mei@example.com", "Interns", "Sales", "cost_centre = 1.10"),
        *("region = East China", "region = North China"),
    ]
    assert get_user_summary("sales_east") == ["east@example.com", "Finance", "cost_centre = 007"]
    entry = AuditEntry.objects.get(actor="admin", target="sales_east")
    assert entry.details["roles"] == [["Sales"], ["Finance"]]
    assert "New: 0. Changed: 0. Unchanged: 2." in preview_import(admin, content, filename)


def test_missing_column_leaves_field_unchanged(admin):
    before = get_user_summary("sales_east")
    confirm_import(admin, preview_import(admin, "username,desk\nsales_east,4"))
    assert set(get_user_summary("sales_east")) == {*before, "desk = 4"}


def test_password_link_is_single_use(example, admin):
    (link,) = find_password_links(confirm_import(admin, preview_import(admin, USERS_CSV)))
    browser = Client(example.base_url)
    form_path = browser.get(link).url.removeprefix(example.base_url)
    assert "<b>mei</b>" in browser.post(form_path, data=NEW_PASSWORD_FORM).text
    Client(example.base_url).authenticate("mei", NEW_PASSWORD_FORM["new_password1"])
    assert "used or has expired" in Client(example.base_url).get(link).text

    mei = User.objects.filter(username="mei")
    action_data = {"action": "create_password_links", "_selected_action": mei.get().pk}
    (link,) = find_password_links(admin.post("/admin/auth/user/", data=action_data).text)
    assert Client(example.base_url).get(link).status_code == 200
    mei.update(is_active=False)
    assert Client(example.base_url).get(link).status_code == 404


def test_invalid_file_shows_error_and_cannot_be_confirmed(admin):
    for content, expected_error in {
        "email\na@example.com": "column named username",
        "username\n": "column named username",
        "username,password\na,b": "Remove the column “password”",
        "username,login\na,b": "means the same",
        "username,地区\na,b": "Rename the column “地区”",
        "username,id\na,b": "Rename the column “id”",
        "username,staff\na,1.23E+15": "Excel has rounded",
        "username\nkim\nKIM": "Row 2 is the same person",
        "username\noutside:shop:1": "valid username",
        "username,email\n,a@example.com": "cannot be blank",
        "username,email\na,nowhere": "valid email",
        "username,active\na,perhaps": "yes or no",
        "username,active\nadmin,no": "on their own page",
        "username,timezone\na,Mars": "timezone: ",
        f"username,note\na,{'x' * 201}": "at most 200",
        "username\n" + "".join(f"u{n}\n" for n in range(2001)): "2000 people",
        "x" * 2_000_001: "2 MB",
    }.items():
        page = preview_import(admin, content)
        assert expected_error in page and 'name="seen"' not in page, content[:50]
    assert "CSV or XLSX" in preview_import(admin, "x", "people.pdf")


def test_stale_preview_cannot_be_confirmed(admin):
    first = preview_import(admin, USERS_CSV)
    preview_import(admin, "username\nsomeone")
    assert "out of date" in confirm_import(admin, first)
    second = preview_import(admin, USERS_CSV)
    User.objects.create_user("mei")
    assert "out of date" in confirm_import(admin, second)
    assert get_user_summary("mei") == [""]


@given(st.text('username,;"\n\t\0 角1@.', max_size=60))
def test_arbitrary_text_is_parsed_or_rejected(text):
    with suppress(Invalid):
        sheet, _notes = read_sheet("people.csv", f"username,{text}".encode())
        assert all(
            "username" in cells and "\0" not in "".join(cells.values()) for _n, cells in sheet
        )
