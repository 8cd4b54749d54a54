"""Name lookup and validation messages that tell a user or a model how to correct the input."""

from collections.abc import Iterable
from difflib import get_close_matches

from django.utils.translation import gettext as _
from pydantic import ValidationError

MAX_SUGGESTIONS = 12
MAX_ERRORS_LISTED = 5


def match_name(requested: str, names: Iterable[str]) -> str | None:
    """Return the exact match for `requested`, else its only case-insensitive match, else None."""
    matches = [name for name in names if name.casefold() == requested.casefold()]
    return requested if requested in matches else matches[0] if len(matches) == 1 else None


def format_name_suggestions(requested: str, names: Iterable[str]) -> str:
    """Return a sentence that lists the `names` most similar to `requested`."""
    names_by_casefold = {name.casefold(): name for name in names}
    if not names_by_casefold:
        return _("None is available to this user.")
    matches = get_close_matches(
        requested.casefold()[:100], names_by_casefold, MAX_SUGGESTIONS, cutoff=0
    )
    suggestions = ", ".join(names_by_casefold[name] for name in matches)
    if len(names_by_casefold) > len(matches):
        return _("Closest matches: %s.") % suggestions
    return _("Available: %s.") % suggestions


def format_validation_error(error: ValidationError) -> str:
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, detail["loc"]))[:100], detail["msg"]]))
        for detail in error.errors()[:MAX_ERRORS_LISTED]
    )
