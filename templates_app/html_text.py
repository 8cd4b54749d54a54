"""Convert HTML to plain text."""

import threading

lazy import inscriptis

# inscriptis keeps its output on the elements of a shared CSS profile, so concurrent conversions
# would put one recipient's text into another's email.
_conversion_lock = threading.Lock()


def convert_html_to_text(html: str, *, display_links: bool) -> str:
    config = inscriptis.model.config.ParserConfig(
        css=inscriptis.css_profiles.CSS_PROFILES["strict"], display_links=display_links
    )
    with _conversion_lock:
        return inscriptis.get_text(html, config).strip()
