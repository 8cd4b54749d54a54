"""Reject files that are corrupt, or too large when decompressed."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from zipfile import ZipFile

from django.utils.translation import gettext as _

from tools_app.exceptions import Invalid

MAX_UNPACKED_MB = 100


def check_unpacked_size(archive: bytes) -> None:
    """Guard against zip bombs: an Office file is a zip archive, and may expand to gigabytes."""
    if sum(part.file_size for part in ZipFile(BytesIO(archive)).infolist()) > MAX_UNPACKED_MB << 20:
        raise Invalid(_("The file unpacks to over %d MB. Split it.") % MAX_UNPACKED_MB)


@contextmanager
def convert_parser_errors() -> Iterator[None]:
    """Replace any parser exception with a generic `Invalid`.

    Parsers raise arbitrary exception types on corrupt input, and their messages may quote the file.
    """
    try:
        yield
    except Invalid:
        raise
    except Exception as error:
        raise Invalid(
            _("The file is damaged, is password-protected, or does not match its extension.")
        ) from error
