"""Convert HTML to PDF. This module runs in a worker process and does not import Django."""

import gc
import logging
import multiprocessing
import os
import re
import signal
import threading
from functools import cache
from html import escape
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from noto_cjk_sans_otc import FONT_PATH
lazy import weasyprint.draw
lazy from weasyprint.text.fonts import FontConfiguration

# Use only the bundled font, so that a document renders identically on every server.
FONTCONFIG_TEMPLATE = """<fontconfig>
<dir>{fonts}</dir><cachedir>{cache}</cachedir>
<match>
  <edit name="family" mode="assign" binding="strong"><string>Noto Sans CJK SC</string></edit>
</match>
</fontconfig>"""
BASE_STYLESHEET = """
@page { size: A4 %s; margin: 18mm 16mm;
  @bottom-center { content: counter(page) " / " counter(pages); font-size: 8.5pt; color: #666 } }
html { font-size: 10pt; line-height: 1.5; overflow-wrap: break-word; font-variant-ligatures: none }
body { margin: 0 }
img { max-width: 100%% }
td { vertical-align: top }
"""


TIMEOUT_SECONDS = 170
LONG_WORD = re.compile(r"[!-~]{40}(?=[!-~])")
CHUNK_LENGTH = 60
BOLD_WEIGHT = 600


class PangoNotFoundError(Exception):
    pass


class FontNotFoundError(Exception):
    pass


def initialize_worker(cache_directory: Path) -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable()  # WeasyPrint's warnings quote the document's content.
    cache_directory.mkdir(exist_ok=True)
    directories = {
        "fonts": escape(str(Path(str(FONT_PATH)).parent)),
        "cache": escape(str(cache_directory)),
    }
    temporary_path = cache_directory / f"{os.getpid()}.conf"
    temporary_path.write_text(FONTCONFIG_TEMPLATE.format(**directories), encoding="utf-8")
    os.environ["FONTCONFIG_FILE"] = str(temporary_path.replace(cache_directory / "fonts.conf"))


@cache
def load_engine() -> FontConfiguration:
    """Import and patch WeasyPrint, and return its font configuration."""
    try:
        draw_text = weasyprint.draw.draw_text  # Resolves the lazy import, which loads Pango.
    except OSError:
        raise PangoNotFoundError from None

    def draw_with_weight(stream: Any, box: Any, *arguments: Any) -> None:
        # The font has only one weight and WeasyPrint ignores fontconfig's `embolden`, so simulate
        # bold by stroking the glyph outlines.
        if box.style["font_weight"] < BOLD_WEIGHT:
            return draw_text(stream, box, *arguments)
        stream.push_state()
        stream.set_color(box.style["color"], stroke=True)
        stream.set_line_width(box.style["font_size"] / 28)
        stream.set_text_rendering(2)
        draw_text(stream, box, *arguments)
        return stream.pop_state()

    weasyprint.draw.draw_text = draw_with_weight
    # Automatic garbage collection takes a third of a long table's layout time and frees little.
    # render_pdf collects after each document instead.
    gc.disable()
    gc.freeze()
    return FontConfiguration()


def split_long_cell_text(root: Element) -> None:
    """Split long text in table cells into short elements, and add break points to long words.

    In a table, WeasyPrint lets a long word overflow the page and measures text in quadratic time.
    """

    def build_spans(text: str) -> list[Element]:
        text = LONG_WORD.sub("\\g<0>\u200b", text)
        chunks = re.findall(rf"(?s).{{1,{CHUNK_LENGTH}}}[!-~]*", text)
        elements = [Element("x-text") for _chunk in chunks]
        for span, chunk in zip(elements, chunks, strict=True):
            span.text = chunk
        return elements

    for cell in [node for tag in ("td", "th") for node in root.iter(tag)]:
        for element in list(cell.iter()):
            if len(element.text or "") > CHUNK_LENGTH and element.tag != "style":
                element[:0], element.text = build_spans(element.text or ""), ""


def render_pdf(html: str, is_landscape: bool) -> bytes:
    fonts = load_engine()
    if not FONT_PATH.is_file():
        raise FontNotFoundError
    # Allow only data: URLs, so that a template cannot read local files or make network requests.
    fetcher = weasyprint.URLFetcher(allowed_protocols=["data"])
    document = weasyprint.HTML(string=html, url_fetcher=fetcher)
    split_long_cell_text(document.etree_element)
    style = weasyprint.CSS(string=BASE_STYLESHEET % ("landscape" if is_landscape else "portrait"))
    # Layout cannot be interrupted, so the watchdog exits the process after TIMEOUT_SECONDS.
    watchdog = threading.Timer(TIMEOUT_SECONDS, os._exit, [1])
    watchdog.start()
    try:
        return document.write_pdf(stylesheets=[style], font_config=fonts, presentational_hints=True)
    finally:
        watchdog.cancel()
        threading.Timer(1, gc.collect).start()  # Delayed, so that the PDF is returned first.
