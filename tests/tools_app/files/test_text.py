import io

import docx
import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentplatform.demo.seed.templates import ASSETS_DIRECTORY
from tools_app.exceptions import Invalid
from tools_app.files.encodings import decode_text
from tools_app.files.text_extraction import extract_text


def test_pdf_is_split_by_page():
    location, text = extract_text("M.PDF", (ASSETS_DIRECTORY / "product-manual.pdf").read_bytes())[
        0
    ]
    assert location == "page 1" and "Centrifugal pump" in text


def test_docx_is_split_by_heading_and_includes_tables():
    document, file = docx.Document(), io.BytesIO()
    document.add_paragraph("Foreword")
    document.add_heading("保养")
    part, hours = document.add_table(1, 2).rows[0].cells
    part.text, hours.text = "Seal", "4000"
    document.save(file)
    assert extract_text("a.docx", file.getvalue()) == [
        ("", "Foreword"),
        ("保养", "保养\nSeal | 4000"),
    ]


def test_comment_in_markdown_code_block_is_not_a_heading():
    sections = extract_text("a.md", b"# Start\r\n```\n# comment\n```\n## Stop\nPress it.")
    assert [location for location, _text in sections] == ["Start", "Stop"]


def build_blank_pdf(password=None):
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    writer.add_blank_page(100, 100)
    if password:
        writer.encrypt(password)
    writer.write(file)
    return file.getvalue()


def test_unreadable_file_is_rejected_with_reason():
    for name, content, expected_error in [
        ("a.pdf", build_blank_pdf(), "scan"),
        ("a.pdf", build_blank_pdf("secret"), "password"),
        ("a.docx", b"plain words", "damaged"),
        ("a.exe", b"MZ", ".docx"),
        ("a.txt", b"a\0\0\0b\xff", "UTF-8"),
        ("a.txt", b"word " * 1_000_001, "characters"),
    ]:
        with pytest.raises(Invalid, match=expected_error):
            extract_text(name, content)


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff") | st.sampled_from("华€a"))
)
def test_utf_8_is_never_misdetected(text):
    assert decode_text(text.encode()) == decode_text(text.encode("utf-8-sig")) == (text, "")


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        (
            "cp1252",
            [
                "Müller",
                "José",
                "Conceição",
                "Größe",
                "Émile",
                "peut-être",
                "5 €",
                "O’Neil",
                "MÜLLER",
            ],
        ),
        ("gb18030", ["陶喆", "王玥,Kim", "李", "A区,B区", "无锡,iPhone版x", "茅台,毛巾", "姓名,€"]),
    ],
)
def test_windows_encodings_are_decoded_with_a_note(encoding, texts):
    for text in [*texts, "\n".join(texts)]:
        decoded, note = decode_text(f"name\n{text}\n".encode(encoding))
        assert decoded == f"name\n{text}\n" and encoding.upper() in note
