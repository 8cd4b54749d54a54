"""Reads the client's IP address and scheme from X-Forwarded-* headers set by trusted proxies."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.utils.translation import gettext as _

Networks = Sequence[IPv4Network | IPv6Network]

MAX_HOPS = 10


def get_trusted_proxies() -> Networks:
    try:
        networks = [ip_network(text.strip()) for text in settings.PROXIES]
    except ValueError as error:
        raise CommandError(_("Cannot parse AGENTPLATFORM_PROXIES: %s") % error) from None
    if settings.PUBLIC_URL.startswith("https:") and not networks:
        # Every client would appear to have the proxy's IP address, and would share its limit on
        # failed logins.
        raise CommandError(
            _("An https URL requires a proxy. Put its IP address in AGENTPLATFORM_PROXIES.")
        )
    return networks


def wrap_with_proxy_headers(proxies: Networks, application: Any) -> Any:
    async def middleware(scope: Any, receive: Any, send: Any) -> None:
        await application(apply_forwarded_headers(scope, proxies), receive, send)

    return middleware


def apply_forwarded_headers(scope: dict[str, Any], proxies: Networks) -> dict[str, Any]:
    """Return a copy of `scope` with the client and scheme that trusted `proxies` report.

    Untrusted X-Forwarded-* headers are removed, so that no library acts on them.
    """
    headers = scope["headers"]
    scope = scope | {"headers": [h for h in headers if not h[0].startswith(b"x-forwarded-")]}
    if not (proxies and is_trusted_proxy(proxies, scope["client"][0])):
        return scope
    # Each proxy appends its peer's address, so read from the right. Entries to the left of the
    # first untrusted address are supplied by the client.
    for hop in reversed(split_header_values(headers, b"x-forwarded-for")):
        if (address := parse_ip_address(hop)) is None:
            break
        scope["client"] = [str(address), 0]
        if not is_trusted_proxy(proxies, hop):
            break
    if (scheme := split_header_values(headers, b"x-forwarded-proto")[-1]) in ("http", "https"):
        scope["scheme"] = scheme  # Also for websockets, whose scopes are parsed as Django requests.
        scope["headers"].append((b"x-forwarded-proto", scheme.encode()))
    return scope


def split_header_values(headers: list[tuple[bytes, bytes]], name: bytes) -> list[str]:
    joined = b",".join(value for key, value in headers if key == name)
    return [item.strip() for item in joined.decode("latin-1").rsplit(",", MAX_HOPS)]


def is_trusted_proxy(proxies: Networks, text: str) -> bool:
    address = parse_ip_address(text)
    return address is not None and any(address in network for network in proxies)


def parse_ip_address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
