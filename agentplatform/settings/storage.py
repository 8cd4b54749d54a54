"""Database, file storage, channel layer and trusted proxy settings."""

import sys
from typing import Any

from agentplatform.settings.s3 import build_s3_options
from agentplatform.settings.site import DATA_DIR, env

DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASE_URL = env.str("DATABASE_URL", "")
if DATABASE_URL and not DATABASE_URL.startswith(("postgresql://", "postgres://", "sqlite://")):
    sys.exit("Write DATABASE_URL as postgresql://user:password@host/name, or leave it unset.")
database: dict[str, Any] = (
    env.db_url_config(DATABASE_URL)
    if DATABASE_URL
    else {"ENGINE": "django.db.backends.sqlite3", "NAME": str(DATA_DIR / "platform.sqlite3")}
)
if database["ENGINE"].endswith("sqlite3"):
    database["CONN_MAX_AGE"] = None
    database["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
        # In DEFERRED mode, a transaction that reads and then writes fails immediately on a locked
        # database instead of waiting for the timeout.
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
    }
else:
    database["CONN_HEALTH_CHECKS"] = True
    # By default the pool retries with exponential backoff, and can reconnect minutes after an
    # outage ends.
    pool = {"min_size": 1, "max_size": 24, "reconnect_timeout": 3}
    database.setdefault("OPTIONS", {})["pool"] = pool
DATABASES = {"default": database}


MEDIA_ROOT = DATA_DIR / "files"
STORAGES: dict[str, dict[str, Any]] = {
    "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
if STORAGE_URL := env.str("AGENTPLATFORM_STORAGE_URL", ""):
    STORAGES["default"] = {
        "BACKEND": "storages.backends.s3.S3Storage",
        "OPTIONS": build_s3_options(STORAGE_URL),
    }

# The layer is not named "default", because Channels subscribes every websocket to that one.
CHANNEL_LAYERS = {}
if REDIS_URL := env.str("REDIS_URL", ""):
    # With a socket timeout, an idle subscription would be treated as a dead connection.
    redis = {"address": REDIS_URL, "socket_timeout": None, "health_check_interval": 15}
    CHANNEL_LAYERS["relay"] = {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [redis]},
    }

PROXIES = env.list("AGENTPLATFORM_PROXIES", default=[])
