from playwright.sync_api import expect

from tests.browser.conftest import save_screenshot
from tools_app.files.models import Upload

DISPATCH_FILE_SCRIPT = """([type, name, text]) => {
  const data = new DataTransfer();
  data.items.add(new File([text], name));
  const options = { dataTransfer: data, clipboardData: data, bubbles: true };
  document.body.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
}"""


def test_files_are_selected_dropped_pasted_and_removed(example, open_page):
    page = open_page(example, "sales_east")
    expect(page.locator("#suggestions button").first).to_be_visible()
    with page.expect_file_chooser() as chooser:
        page.get_by_label("Attach a file").click()
    guests = b"Guests\nname,email\nKim,kim@example.com\nLee,lee@example.com\n"
    chooser.value.set_files({"name": "guests.csv", "mimeType": "text/csv", "buffer": guests})
    expect(page.locator("#uploads")).to_contain_text("guests.csv · 2 rows")
    page.evaluate(DISPATCH_FILE_SCRIPT, ["drop", "<b>terms.md", "# Terms"])
    page.evaluate(DISPATCH_FILE_SCRIPT, ["paste", "note.txt", "Hello"])
    page.evaluate(DISPATCH_FILE_SCRIPT, ["drop", "due.csv", "a,due\nx,01/02/2030"])
    expect(page.locator("#problem")).to_contain_text("due.csv: In row 2")
    expect(page.locator("#uploads button")).to_have_count(3)
    save_screenshot(page, "uploads")

    page.get_by_label("Remove note.txt").click()
    expect(page.locator("#uploads button")).to_have_count(2)
    assert sorted(map(str, Upload.objects.all())) == ["<b>terms.md", "guests.csv"]
