"""Render a document template and its values as a PDF."""

import multiprocessing
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache
from typing import Any

from django.conf import settings
from django.utils import translation
from django.utils.translation import gettext as _

from templates_app import pdf_worker
from templates_app.engine import TemplateError, compile_part
from templates_app.layouts import PublishedLayout
from templates_app.tables import ROWS_VARIABLE, build_context

MAX_ROWS = 5000


def render_document_html(
    content: dict[str, Any], values: dict[str, Any], layout: PublishedLayout
) -> str:
    if isinstance(rows := values.get(ROWS_VARIABLE), list) and len(rows) > MAX_ROWS:
        raise TemplateError(_("A PDF can hold at most %d rows. Export a spreadsheet.") % MAX_ROWS)
    with translation.override("en"):
        html = compile_part(content["html"]).render(
            build_context(values, is_html=True, is_email=False)
        )
    return layout.wrap_html(html, is_email=False)


@cache
def get_pdf_worker_pool() -> ProcessPoolExecutor:
    # Page layout runs in separate processes, because it would hold the GIL and stall every chat.
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(
        2, context, pdf_worker.initialize_worker, (settings.DATA_DIR / "fonts",)
    )


def render_document_pdf(
    content: dict[str, Any], values: dict[str, Any], layout: PublishedLayout
) -> bytes:
    html = str.__str__(render_document_html(content, values, layout))
    try:
        return (
            get_pdf_worker_pool().submit(pdf_worker.render_pdf, html, content["landscape"]).result()
        )
    except pdf_worker.FontNotFoundError:
        raise TemplateError(_("The PDF font is missing. Reinstall noto-cjk-sans-otc.")) from None
    except pdf_worker.PangoNotFoundError:
        raise TemplateError(
            _(
                "PDFs need the Pango library on the server: apt install libpango-1.0-0 "
                "libpangoft2-1.0-0 libharfbuzz-subset0, or brew install pango."
            )
        ) from None
    except BrokenExecutor:
        get_pdf_worker_pool.cache_clear()
        raise TemplateError(
            _("The PDF could not be generated. Try again with fewer rows.")
        ) from None
