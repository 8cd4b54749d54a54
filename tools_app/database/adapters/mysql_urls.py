"""Translates the URL options of other MySQL clients (mysql, JDBC, libpq, Node.js) for PyMySQL."""

import inspect
import ssl
from typing import Any

import sqlalchemy as sa
from django.utils.translation import gettext as _
lazy from pymysql.connections import Connection

from tools_app.exceptions import ToolError

# Option names and TLS modes are compared in lower case, without `-` and `_`.
TLS_MODE_OPTIONS = ("sslmode", "ssl", "usessl", "requiressl", "tls")
TLS_MODES = dict.fromkeys(["disabled", "disable", "false", "0", "none"], "disabled")
TLS_MODES |= dict.fromkeys(["preferred", "prefer", "allow"], "preferred")
TLS_MODES |= dict.fromkeys(["required", "require", "true", "1", "trust", "skipverify"], "required")
TLS_MODES |= {"verifyca": "verify_ca"}
TLS_MODES |= dict.fromkeys(["verifyidentity", "verifyfull"], "verify_identity")
MODES_BY_STRENGTH = list(dict.fromkeys(TLS_MODES.values()))
TLS_FILE_OPTIONS = {"sslca": "ca", "sslrootcert": "ca", "sslcert": "cert", "sslkey": "key"}
VERIFY_OPTION = "verifyservercertificate"
# JDBC options that have no effect here: the adapter sets the character set and time zone itself.
IGNORED_OPTIONS = {"useunicode", "characterencoding", "servertimezone", "connectiontimezone"}
IGNORED_OPTIONS |= {"allowpublickeyretrieval", "autoreconnect", "zerodatetimebehavior"}
SQLALCHEMY_OPTIONS = {"ssl_capath", "ssl_cipher", "ssl_check_hostname"}


def normalize_option(text: str) -> str:
    return text.lower().replace("-", "").replace("_", "")


def is_driver_option(name: str) -> bool:
    return name != "ssl" and (
        name in SQLALCHEMY_OPTIONS or name in inspect.signature(Connection).parameters
    )


def remove_client_options(url: sa.URL) -> sa.URL:
    """Remove the options that `get_tls_arguments` translates. Reject any that is unknown."""
    names = [name for name in url.query if not is_driver_option(name)]
    known_names = {*TLS_MODE_OPTIONS, *TLS_FILE_OPTIONS, VERIFY_OPTION, *IGNORED_OPTIONS}
    for name in names:
        if normalize_option(name) not in known_names:
            raise ToolError(_("The URL option “%s” is not supported. Remove it.") % name[:50])
    if get_tls_mode(url):
        # PyMySQL would ignore the translated mode if it received any of its own TLS options.
        names += (name for name in url.query if normalize_option(name) in TLS_FILE_OPTIONS)
    return url.difference_update_query(names)


def get_tls_mode(url: sa.URL) -> str:
    """Return the strongest TLS mode that another client's options request, or "" if none does."""
    modes = []
    for name, values in url.normalized_query.items():
        option, value = normalize_option(name), normalize_option(values[-1])
        if option in TLS_MODE_OPTIONS:
            if value not in TLS_MODES:
                raise ToolError(
                    _("The URL option “%(name)s” must be one of: %(values)s.")
                    % {"name": name, "values": ", ".join(MODES_BY_STRENGTH).upper()}
                )
            is_optional = option == "requiressl" and TLS_MODES[value] == "disabled"
            modes.append("preferred" if is_optional else TLS_MODES[value])
        elif option == VERIFY_OPTION and value == "true":
            modes.append("verify_ca")
        elif option in TLS_FILE_OPTIONS and not is_driver_option(name):
            modes.append("verify_ca" if TLS_FILE_OPTIONS[option] == "ca" else "required")
    return max(modes, key=MODES_BY_STRENGTH.index, default="")


def get_tls_arguments(url: sa.URL) -> dict[str, Any]:
    """Return PyMySQL's arguments for the TLS mode in `url`. Its own default is PREFERRED."""
    mode = get_tls_mode(url)
    paths = {
        TLS_FILE_OPTIONS[option]: values[-1]
        for name, values in url.normalized_query.items()
        if (option := normalize_option(name)) in TLS_FILE_OPTIONS
    }
    if mode == "disabled":
        return {"ssl_disabled": True}
    if not mode or (mode == "preferred" and not paths):
        return {}
    context = ssl.create_default_context(cafile=paths.get("ca"))
    # The certificates that MySQL generates for itself lack extensions that strict mode requires.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = mode == "verify_identity"
    if not (mode.startswith("verify") or "ca" in paths):
        context.verify_mode = ssl.CERT_NONE
    if "cert" in paths:
        context.load_cert_chain(paths["cert"], paths.get("key"))
    return {"ssl": context}
