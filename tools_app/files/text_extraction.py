"""Extract a document's text as pages or sections that can be cited."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from pathlib import PurePath
from typing import Any

from django.utils.translation import gettext as _
lazy from docx import Document
lazy from pypdf import PdfReader

from tools_app.exceptions import Invalid
from tools_app.files.encodings import decode_text
from tools_app.files.file_validation import check_unpacked_size, convert_parser_errors

MAX_CHARACTERS = 5_000_000
MAX_PAGES = 2_000
TIMEOUT_SECONDS = 30
MAX_LOCATION_LENGTH = 100

Section = tuple[str, str]


def extract_text(name: str, content: bytes) -> list[Section]:
    """Return (location, text) for each page or section. Text with no heading has location ""."""
    reader = READERS.get(PurePath(name).suffix.lower())
    if reader is None:
        raise Invalid(_("Unsupported file type. Supported types: %s.") % ", ".join(READERS))
    sections, length = [], 0
    with convert_parser_errors():
        for location, text in _iter_with_timeout(reader(content)):
            if (length := length + len(text)) > MAX_CHARACTERS:
                raise Invalid(_("The file has over %d characters. Split it.") % MAX_CHARACTERS)
            if text := _sanitize_text(text).strip():
                sections.append(
                    (" ".join(_sanitize_text(location).split())[:MAX_LOCATION_LENGTH], text)
                )
    if not sections:
        raise Invalid(_("The file has no text. If it is a scan, run OCR on it first."))
    return sections


def _read_pdf(content: bytes) -> Iterator[Section]:
    pages = PdfReader(BytesIO(content)).pages
    if len(pages) > MAX_PAGES:
        raise Invalid(_("The file has over %d pages. Split it.") % MAX_PAGES)
    for number, page in enumerate(pages, 1):
        yield _("page %d") % number, page.extract_text()


def _read_docx(content: bytes) -> Iterator[Section]:
    check_unpacked_size(content)
    return _group_by_heading(_iter_with_timeout(_iter_docx_lines(content)))


def _iter_docx_lines(content: bytes) -> Iterator[Section]:
    document = Document(BytesIO(content))
    heading_style_ids = {
        style.style_id
        for style in document.styles
        if (style.name or "").startswith(("Heading", "Title"))
    }

    # python-docx's `text` property omits tracked insertions, content controls and nested tables.
    def get_paragraph_text(paragraph: Any) -> str:
        runs = paragraph.xpath(".//w:r[not(ancestor::w:moveFrom or ancestor::w:txbxContent)]")
        return "".join(run.text for run in runs)

    top_level_xpath = ".//*[self::w:p or self::w:tr][not(ancestor::w:p or ancestor::w:tr)]"
    for block in document.element.body.xpath(top_level_xpath):
        if block.tag.endswith("}p"):
            text = get_paragraph_text(block)
            yield text if block.style in heading_style_ids else "", text
        else:
            cells = (
                " ".join(map(get_paragraph_text, cell.xpath(".//w:p"))) for cell in block.tc_lst
            )
            yield "", " | ".join(cells)


def _read_markdown(content: bytes) -> Iterator[Section]:
    def iter_lines() -> Iterator[Section]:
        is_in_code_block = False
        for line in _decode_lines(content):
            is_in_code_block ^= line.lstrip().startswith(("```", "~~~"))
            is_heading = not is_in_code_block and re.match(r"#{1,6}\s", line)
            yield line.strip("# \t") if is_heading else "", line

    return _group_by_heading(iter_lines())


def _read_plain_text(content: bytes) -> Iterator[Section]:
    yield "", "\n".join(_decode_lines(content))


def _decode_lines(content: bytes) -> list[str]:
    text, _note = decode_text(content)
    return text.splitlines()


def _group_by_heading(lines: Iterable[Section]) -> Iterator[Section]:
    """Group (heading, text) `lines` into sections. `heading` is "" unless the line is a heading."""
    location = ""
    section_lines: list[str] = []
    for heading, line in lines:
        if heading:
            yield location, "\n".join(section_lines)
            location, section_lines = heading, []
        section_lines.append(line)
    yield location, "\n".join(section_lines)


def _iter_with_timeout(sections: Iterable[Section]) -> Iterator[Section]:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    for section in sections:
        if time.monotonic() > deadline:
            raise Invalid(_("The file takes over %d seconds to read. Split it.") % TIMEOUT_SECONDS)
        yield section


def _sanitize_text(text: str) -> str:
    """Remove NULs and replace lone surrogates, which PDF fonts produce and databases reject."""
    return text.replace("\0", "").encode(errors="replace").decode()


READERS: dict[str, Callable[[bytes], Iterator[Section]]] = {
    ".pdf": _read_pdf,
    ".docx": _read_docx,
    ".md": _read_markdown,
    ".markdown": _read_markdown,
    ".txt": _read_plain_text,
}
