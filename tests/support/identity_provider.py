"""Glewlwyd, a real OpenID Connect provider, on loopback with a temporary SQLite database."""

import json
import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import requests
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.prerequisites import require_dependency, wait_until

SCHEMA_PATH = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")
CLIENT_ID, CLIENT_SECRET, PASSWORD = "platform", "the-clients-secret", "a password there"
CLAIMS = ["groups", "region", "preferred_username", "given_name", "email_verified"]
MULTI_VALUED_CLAIMS = ["groups", "region"]
CONFIGURATION = """
port={port}
bind_address="127.0.0.1"
external_url="http://127.0.0.1:{port}"
login_url="login.html"
api_prefix="api"
log_mode="console"
log_level="WARNING"
cookie_secure=0
admin_scope="g_admin"
profile_scope="g_profile"
user_module_path="/usr/lib/glewlwyd/user"
client_module_path="/usr/lib/glewlwyd/client"
user_auth_scheme_module_path="/usr/lib/glewlwyd/scheme"
plugin_module_path="/usr/lib/glewlwyd/plugin"
hash_algorithm="SHA512"
database={{ type="sqlite3"; path="{database}"; }};
"""


@contextmanager
def run_identity_provider(directory, redirect_uri):
    program = require_dependency(shutil.which("glewlwyd"), "Debian's glewlwyd")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    formats = {
        name: {"multiple": name in MULTI_VALUED_CLAIMS, "read": True, "write": True}
        for name in CLAIMS
    }
    user_module_parameters = {
        "use-glewlwyd-connection": True,
        "pbkdf2-iterations": 1000,
        "data-format": formats,
    }
    with closing(sqlite3.connect(directory / "db", isolation_level=None)) as database:
        database.executescript("PRAGMA synchronous=OFF;" + SCHEMA_PATH.read_text())
        database.execute(
            "UPDATE g_user_module_instance SET gumi_parameters=?",
            [json.dumps(user_module_parameters)],
        )
    (directory / "conf").write_text(CONFIGURATION.format(port=port, database=directory / "db"))
    with subprocess.Popen([program, f"--config-file={directory / 'conf'}"]) as process:
        try:
            yield Glewlwyd(f"http://127.0.0.1:{port}/api", redirect_uri)
        finally:
            process.kill()


class Glewlwyd:
    def __init__(self, api_url, redirect_uri):
        self.api_url, self.issuer = api_url, f"{api_url}/oidc"

        def try_admin_login():
            with suppress(requests.ConnectionError):
                return self.create_session("admin", "password")

        self.admin = wait_until(try_admin_login, 60)
        plugin = {"module": "oidc", "name": "oidc", "display_name": "OIDC"}
        self.send("POST", "mod/plugin/", plugin | {"parameters": self.build_plugin_parameters()})
        client = {"client_id": CLIENT_ID, "password": CLIENT_SECRET, "confidential": True}
        client |= {"redirect_uri": [redirect_uri], "authorization_type": ["code"]}
        client |= {"token_endpoint_auth_method": ["client_secret_post", "client_secret_basic"]}
        self.send("POST", "client/", client | {"enabled": True, "scope": []})

    def build_plugin_parameters(self):
        key = rsa.generate_private_key(65537, 2048)
        private_pem = key.private_bytes(
            pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()
        )
        public_pem = key.public_key().public_bytes(
            pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo
        )
        boolean_options = {
            "type": "boolean",
            "boolean-value-true": "yes",
            "boolean-value-false": "no",
        }
        claims = [
            {"name": name, "user-property": name, "type": "string", "mandatory": True}
            | (boolean_options if name == "email_verified" else {})
            for name in CLAIMS
        ]
        return {
            "iss": self.issuer,
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "key": private_pem.decode(),
            "cert": public_pem.decode(),
            "access-token-duration": 3600,
            "refresh-token-duration": 3600,
            "code-duration": 600,
            "auth-type-code-enabled": True,
            "pkce-allowed": True,
            "pkce-required": True,
            "allowed-scope": ["openid"],
            "subject-type": "public",
            "email-claim": "mandatory",
            "claims": claims,
        }

    def create_session(self, username, password=PASSWORD):
        session = requests.Session()
        session.trust_env = False
        credentials = {"username": username, "password": password}
        session.post(f"{self.api_url}/auth/", json=credentials, timeout=60).raise_for_status()
        return session

    def send(self, method, path, body):
        response = self.admin.request(method, f"{self.api_url}/{path}", json=body, timeout=60)
        assert response.ok, response.text

    def upsert_user(self, username, **claims):
        user = {"username": username, "password": PASSWORD, "scope": ["openid", "g_profile"]}
        user |= {"enabled": True, "preferred_username": username, "groups": [], "region": []}
        if self.admin.get(f"{self.api_url}/user/{username}", timeout=60).ok:
            self.send("PUT", f"user/{username}", user | claims)
        else:
            self.send("POST", "user/", user | claims)

    def authorize_user(self, authorization_url, username):
        """Log in as `username`, grant consent, and return the redirect URL."""
        session = self.create_session(username)
        session.put(f"{self.api_url}/auth/grant/{CLIENT_ID}", json={"scope": "openid"}, timeout=60)
        response = session.get(f"{authorization_url}&g_continue", allow_redirects=False, timeout=60)
        return response.headers["Location"]
