from django.contrib.auth.models import Group

from audit_app.models import AuditEntry
from templates_app.models import StoredFile
from tests.conftest import SYSTEM
from tests.support.model import make_text_reply, make_tool_call_reply
from tools_app.database.access_rules import set_table_access
from tools_app.database.models import Mask, Table

GUESTS_CSV = "name;email;spent\n王芳;wang@example.com;12,5\nKim;kim@example.com;7\n".encode("gbk")


def post_file(client, name, content):
    return client.post("files/", files={"file": (name, content)})


def upload_file(client, name, content):
    response = post_file(client, name, content)
    assert response.status_code == 200, response.text
    return response.json()


def download_file(client, call):
    return client.get(f"calls/{call['id']}/files/{call['result']['id']}/").content


def test_uploaded_table_is_charted_and_emailed_with_uploaded_attachment(sales, smtp):
    result, terms = (
        upload_file(sales, "guests.csv", GUESTS_CSV)["result"],
        upload_file(sales, "terms.md", b"# A"),
    )
    chart = sales.get_tool_result("make_chart", result=result["id"], x="name", y="spent")
    assert (chart["labels"], chart["series"]) == (["王芳", "Kim"], [["spent", [12.5, 7]]])

    call = sales.call_tool(
        "send_email", template="thank_you", result=result["id"], attachments=terms["id"]
    )
    assert "terms.md" in [file["name"] for file in call["card"]["files"]]
    assert sales.wait_for_delivery(sales.approve_call(call)) == {"sent": 2}
    entry = AuditEntry.objects.get(action="file.uploaded", target="guests.csv")
    assert (entry.actor, entry.row_count) == ("sales_east", 2)


def test_upload_appears_only_in_owners_prompt_until_deleted(sales, finance, model):
    file = upload_file(sales, "guests.csv", GUESTS_CSV)
    model.set_script(make_text_reply("Yes."))
    sales.send_message("Chart it.")
    system, question = (message["content"] for message in model.last_messages)
    assert f'result={file["result"]["id"]} rows=2 columns=["name","email","spent"]' in system
    assert question == "Chart it." and "wang@" not in system

    assert finance.delete(f"files/{file['id']}/").status_code == 404
    finance.send_message()
    assert "guests.csv" not in str(model.last_messages)
    assert sales.delete(f"files/{file['id']}/").status_code == 204
    sales.send_message()
    assert "guests.csv" not in str(model.last_messages)
    assert sales.get(f"results/{file['result']['id']}/").status_code == 404


def test_large_upload_is_truncated_in_response_but_exported_in_full(sales):
    content = "code\r\n" + "".join(f"{n:06}\r\n" for n in range(3000))
    result = upload_file(sales, "codes.csv", content.encode())["result"]
    assert (len(result["rows"]), result["total"]) == (20, 3000)
    by_name = sales.get_tool_result("read_file", file="codes.csv")
    for source in (result, by_name):
        export = sales.call_tool("export_result", result=source["id"], format="csv")
        assert download_file(sales, export).decode("utf-8-sig") == content

    upload_file(sales, "codes.csv", b"code\nother\n")
    assert "newer file" in sales.call_tool("export_result", result=by_name["id"])["error"]


def test_rejected_upload_is_not_stored(example, sales):
    initial_count = StoredFile.objects.count()
    assert post_file(example.create_api_client("shopper"), "a.csv", GUESTS_CSV).status_code == 403
    assert sales.post("files/", files={"other": ("a.csv", GUESTS_CSV)}).status_code == 400
    for name, content, expected_error in [
        ("a.csv", b"", "empty"),
        ("a.txt", b"a" * (20 * 2**20 + 1), "larger"),
        ("a.xls", b"old", ".xlsx"),
        ("a.xlsx", GUESTS_CSV, "damaged"),
    ]:
        response = post_file(sales, name, content)
        assert response.status_code == 400 and expected_error in response.json()["detail"]
    assert StoredFile.objects.count() == initial_count


def test_file_tools_reject_paths_and_other_users_files(sales, finance, tmp_path):
    (tmp_path / "server.txt").write_text("on the server")
    other_users_file_id = upload_file(finance, "pay.txt", b"pay")["id"]
    for file in (other_users_file_id, "pay.txt", str(tmp_path / "server.txt")):
        assert "There is no file" in sales.call_tool("read_file", file=file)["error"]
    for name in (str(tmp_path / "new.txt"), "..\\new.txt", "page.html"):
        assert sales.call_tool("write_file", name=name, content="x")["status"] == "invalid"


def test_written_file_is_read_in_parts_and_csv_formulas_are_escaped(sales):
    sales.get_tool_result("write_file", name="笔记.md", content="a" * 5000 + "the end")
    assert "part=2 of 2\n<data>\nthe end" in sales.get_tool_result(
        "read_file", file="笔记.md", part=2
    )
    assert sales.call_tool("read_file", file="笔记.md", part=3)["status"] == "invalid"
    call = sales.call_tool("write_file", name="t.csv", content="a,b\n=1+1,-2.50")
    assert download_file(sales, call).decode("utf-8-sig") == "a,b\r\n'=1+1,-2.50\r\n"


def test_generated_file_is_denied_after_data_access_is_reduced(sales, model):
    model.set_script(
        make_tool_call_reply("query_records", table="customers", limit=2),
        make_tool_call_reply("export_result", result="$RESULT", name="two"),
        make_text_reply("Done."),
    )
    conversation = sales.send_message()["conversation"]
    model.set_script(
        make_tool_call_reply("write_file", name="copied.txt", content="What it saw."),
        make_text_reply("Done."),
    )
    sales.send_message(conversation=conversation)
    assert "What it saw" not in str(AuditEntry.objects.values())
    assert sales.get_tool_result("read_file", file="two.xlsx")["total"] == 2
    role, table = Group.objects.get(name="Sales"), Table.objects.get(name="customers")
    set_table_access(role, table, {"id": Mask.CLEAR}, "", SYSTEM)
    for name in ("two.xlsx", "copied.txt"):
        assert sales.call_tool("read_file", file=name)["status"] == "denied"
