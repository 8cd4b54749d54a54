"""Converts AGENTPLATFORM_STORAGE_URL to django-storages options."""

import sys
from importlib.util import find_spec
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

# Kept out of storage.py: star-importing that module would resolve this lazy import, which fails
# without the s3 extra.
lazy from botocore.config import Config


def build_s3_options(storage_url: str) -> dict[str, Any]:
    if find_spec("storages") is None:
        sys.exit(
            "AGENTPLATFORM_STORAGE_URL requires the s3 extra. Run `uv sync --extra s3` in a clone, "
            "or install the package with [s3] after its name or path."
        )
    url = urlsplit(storage_url)
    query = dict(parse_qsl(url.query))
    is_supported = query.keys() <= {"endpoint", "region", "addressing"} and "@" not in url.path
    if (
        url.scheme != "s3"
        or not url.hostname
        or ":" in url.netloc.split("@")[-1]
        or not is_supported
    ):
        sys.exit(
            "Write AGENTPLATFORM_STORAGE_URL as s3://key:secret@bucket/prefix, with a / in the "
            "secret as %2F. It may end in ?endpoint=https://host&region=name&addressing=virtual."
        )
    return {
        "bucket_name": url.hostname,
        "location": unquote(url.path).strip("/"),
        "access_key": url.username and unquote(url.username),
        "secret_key": url.password and unquote(url.password),
        "endpoint_url": query.get("endpoint"),
        "region_name": query.get("region"),
        "client_config": Config(
            connect_timeout=5,
            read_timeout=30,
            retries={"mode": "standard"},
            s3={"addressing_style": query.get("addressing", "auto")},
            # Some S3-compatible servers do not support the checksums that Amazon S3 does.
            request_checksum_calculation="when_required",
        ),
    }
