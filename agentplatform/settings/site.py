"""The site's data directory, secret keys, public URL and HTTPS settings."""

from pathlib import Path
from urllib.parse import urlsplit

import environ

from agentplatform.core import data_directory

env = environ.Env()
PACKAGE_DIR = Path(__file__).resolve().parents[1]

DATA_DIR = Path(env.str("AGENTPLATFORM_DATA_DIR", "~/.agentplatform")).expanduser().resolve()
DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)

DEBUG = False
SECRET_KEY = env.str("AGENTPLATFORM_SECRET_KEY", "") or data_directory.get_or_create_secret_key(
    DATA_DIR
)
SECRET_KEY_FALLBACKS = [
    *filter(None, map(str.strip, env.list("AGENTPLATFORM_OLD_SECRET_KEYS", default=[]))),
    *data_directory.read_old_secret_keys(DATA_DIR),
]

PUBLIC_URL = env.str("AGENTPLATFORM_URL", "").rstrip("/")
# The base URL of links when PUBLIC_URL is empty. `run_server` sets it to the bound address.
LOCAL_URL = "http://127.0.0.1:8000"
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
if PUBLIC_URL:
    ALLOWED_HOSTS.append(urlsplit(PUBLIC_URL).hostname)
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if PUBLIC_URL.startswith("https:"):
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
    # `redirect_to_https` replaces SECURE_SSL_REDIRECT, which would also redirect direct requests to
    # the server's port, where there is no TLS.
    SILENCED_SYSTEM_CHECKS = ["security.W008"]
