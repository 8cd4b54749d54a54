"""Detect a file's encoding and decode it."""

import re

from django.utils.translation import gettext as _
lazy from charset_normalizer import from_bytes

from tools_app.exceptions import Invalid

UNICODE_ENCODINGS = ["utf_8", "utf_16"]
CHINESE_ENCODING, WESTERN_ENCODING = "gb18030", "cp1252"
# Validity alone cannot distinguish the two: "Müller" in cp1252 is valid GB18030, and most byte
# sequences are valid cp1252.
ISOLATED_ACCENT = re.compile(rb"[A-Za-z][\x81-\xfe][A-Za-z]|[\s,;][\x81-\xfe][a-z]{2}")
COMMON_CHINESE = re.compile(
    rb"[\xa1-\xa3\xb0-\xd7][\xa1-\xfe]"
)  # Punctuation and GB 2312 level 1 characters.
# Four consecutive non-ASCII bytes (a word in another script), or UTF-8 sequences.
NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|\xe2\x80")


def decode_text(content: bytes) -> tuple[str, str]:
    """Return (text, note). The note names the encoding if it was inferred, and is otherwise ""."""
    # These options disable charset-normalizer's scoring, which misdetects some short UTF-8 files as
    # GBK, so only validity is tested.
    matches = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=10,
        cp_isolation=(preferred := [*UNICODE_ENCODINGS, *guess_windows_encodings(content)]),
        preemptive_behaviour=False,
    )
    valid = {name: match for match in matches for name in match.could_be_from_charset}
    encoding = next((name for name in preferred if name in valid), None)
    if encoding is None or "\0" in (text := str(valid[encoding])):
        raise Invalid(_("The file's encoding is unknown. Save it as UTF-8 (in Excel, CSV UTF-8)."))
    note = _("Read as %s. If any characters look wrong, save it as UTF-8 (in Excel, CSV UTF-8).")
    return text, "" if encoding in UNICODE_ENCODINGS else note % encoding.upper()


def guess_windows_encodings(content: bytes) -> list[str]:
    """Return the Windows encodings that `content` could be in, the most likely first."""
    if content.isascii():
        return []
    if NOT_WESTERN.search(content):
        return [] if ISOLATED_ACCENT.search(content) else [CHINESE_ENCODING]
    is_western = ISOLATED_ACCENT.search(content) or not COMMON_CHINESE.search(content)
    return [WESTERN_ENCODING] if is_western else [CHINESE_ENCODING, WESTERN_ENCODING]
