"""Production settings with a temporary data directory, ignoring the developer's environment."""

import atexit
import os
import shutil
import sys
import tempfile

sys.dont_write_bytecode = False  # Otherwise each xdist worker compiles every library again.
for name in list(os.environ):
    if name.startswith(("AGENTPLATFORM_", "OPENAI_")) or name in ("EMAIL_URL", "REDIS_URL"):
        del os.environ[name]
os.environ["DATABASE_URL"] = os.environ.get("TEST_DATABASE_URL", "")
os.environ["AGENTPLATFORM_DATA_DIR"] = temporary_directory = tempfile.mkdtemp(
    prefix="agentplatform-"
)
atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)

from agentplatform.settings import *  # noqa: E402, F403
from agentplatform.settings import DATABASES  # noqa: E402

if not os.environ["DATABASE_URL"]:
    DATABASES["default"]["TEST"] = {
        "NAME": f"{temporary_directory}/test.sqlite3"
    }  # Threads cannot share an in-memory database.
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
