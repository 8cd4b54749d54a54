"""Keys that verify an issuer's JWTs. The key, not the token, determines the allowed algorithms."""

import logging
import threading
import time
from functools import cache, lru_cache
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
lazy import httpx2

from agentplatform.accounts.models import Issuer
from agentplatform.core.http_client import get_http_client

logger = logging.getLogger(__name__)

REFRESH_INTERVAL_SECONDS = 300
MIN_FETCH_INTERVAL_SECONDS = 10  # Stops tokens with unknown key ids from flooding the issuer.
MAX_KEY_AGE_SECONDS = 3600  # How long cached keys stay valid while the JWKS URL is unreachable.
FETCH_TIMEOUT_SECONDS = 3
MIN_RSA_BITS = 2048
HMAC_ALGORITHMS = ["HS256", "HS384", "HS512"]

load_public_key = lru_cache(maxsize=64)(load_pem_public_key)


def get_allowed_algorithms(key: object) -> list[str]:
    """Return the JWT algorithms for `key`, or [] if it is weak or not a supported public key."""
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= MIN_RSA_BITS:
        return ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
    if isinstance(key, ec.EllipticCurvePublicKey):
        return ["ES256", "ES384", "ES512"]
    return ["EdDSA"] if isinstance(key, ed25519.Ed25519PublicKey) else []


class JwksCache:
    """The keys most recently fetched from one JWKS URL."""

    def __init__(self, url: str) -> None:
        self.url, self.lock = url, threading.Lock()
        self.keys: dict[str | None, Any] = {}
        self.fetched_at = self.attempted_at = float("-inf")

    def get_key(self, key_id: str | None) -> Any:
        keys = self.keys if time.monotonic() - self.fetched_at < MAX_KEY_AGE_SECONDS else {}
        return next(iter(keys.values())) if key_id is None and len(keys) == 1 else keys.get(key_id)

    def refresh_if_needed(self, key_id: str | None) -> None:
        is_cached = self.get_key(key_id) is not None
        if is_cached and time.monotonic() - self.fetched_at < REFRESH_INTERVAL_SECONDS:
            return
        if self.lock.acquire(blocking=not is_cached):
            try:
                if time.monotonic() - self.attempted_at >= MIN_FETCH_INTERVAL_SECONDS:
                    self.fetch_keys()
            finally:
                self.lock.release()

    def fetch_keys(self) -> None:
        try:
            response = (
                get_http_client().get(self.url, timeout=FETCH_TIMEOUT_SECONDS).raise_for_status()
            )
            jwks = jwt.PyJWKSet.from_dict(response.json()).keys
        except (httpx2.HTTPError, jwt.PyJWTError, ValueError, AttributeError, TypeError) as error:
            logger.warning("Cannot fetch the JWKS at %s: %r", self.url, error)
            return
        finally:
            self.attempted_at = time.monotonic()
        signing_keys = (jwk for jwk in jwks if jwk.public_key_use in (None, "sig"))
        self.keys = {jwk.key_id: jwk.key for jwk in signing_keys if get_allowed_algorithms(jwk.key)}
        self.fetched_at = self.attempted_at


get_jwks_cache = cache(JwksCache)


def get_key_and_algorithms(
    issuer: Issuer, key_id: str | None, *, allow_fetch: bool
) -> tuple[Any, list[str]]:
    if issuer.jwks_url:
        jwks_cache = get_jwks_cache(issuer.jwks_url)
        if allow_fetch:
            jwks_cache.refresh_if_needed(key_id)
        key = jwks_cache.get_key(key_id)
    elif issuer.public_key:
        key = load_public_key(issuer.public_key.encode())
    else:
        return issuer.secret, HMAC_ALGORITHMS if issuer.encrypted_secret else []
    return key, get_allowed_algorithms(key)
