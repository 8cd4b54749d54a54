"""Real servers that a test runs on loopback and can stop and restart."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import boto3
import psycopg
import requests
import trustme

from tests.support.prerequisites import ROOT, require_dependency, wait_until
from tests.support.smtp import find_free_port

PASSWORD, URL_ENCODED_PASSWORD = "open/sesame@1", "open%2Fsesame%401"


def find_executable(name):
    directories = [os.environ["PATH"], "/usr/sbin", *Path("/usr/lib/postgresql").glob("*/bin")]
    return require_dependency(
        shutil.which(name, path=os.pathsep.join(map(str, directories))), f"{name} on PATH"
    )


class ServerProcess:
    user = None
    environment = {}
    stop_signal = signal.SIGTERM

    def __enter__(self):
        self.port, self.directory = find_free_port(), Path(tempfile.mkdtemp(prefix="server-"))
        self.command = self.set_up()
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        log_path = self.directory / "log"
        with log_path.open("a") as output:
            self.process = subprocess.Popen(
                self.command,
                env=os.environ | self.environment,
                user=self.user,
                cwd=self.directory,
                stdout=output,
                stderr=output,
            )

        def poll_server():
            assert self.process.poll() is None, log_path.read_text()
            with suppress(OSError, psycopg.OperationalError):
                return self.is_ready()

        wait_until(poll_server, 90)

    def is_ready(self):
        with socket.create_connection(("127.0.0.1", self.port)):
            return True

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(60)


class Postgres(ServerProcess):
    stop_signal = signal.SIGQUIT  # Simulates a crash: the next start recovers from the WAL.

    def set_up(self):
        initdb = find_executable("initdb")
        if os.geteuid() == 0:
            self.user = "postgres"
            shutil.chown(self.directory, self.user)
        (self.directory / "password").write_text(PASSWORD)
        options = ["--username=owner", "--auth=scram-sha-256", "--pwfile=password", "--no-sync"]
        subprocess.run(
            [initdb, "--encoding=UTF8", "--no-locale", *options, "data"],
            user=self.user,
            cwd=self.directory,
            check=True,
            capture_output=True,
        )
        self.url = f"postgresql://owner:{URL_ENCODED_PASSWORD}@127.0.0.1:{self.port}"
        listen_options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [find_executable("postgres"), "-D", "data", "-F", *listen_options]

    def is_ready(self):
        return self.run("SELECT 1")

    def run(self, statement, url=None):
        with psycopg.connect(url or f"{self.url}/postgres", autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()

    def create_database(self):
        name = f"site_{secrets.token_hex(4)}"
        self.run(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


class Redis(ServerProcess):
    def set_up(self):
        self.url = f"redis://127.0.0.1:{self.port}/0"
        listen_options = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return [find_executable("redis-server"), "--save", "", *listen_options]


class Minio(ServerProcess):
    stop_signal = signal.SIGKILL
    environment = {
        "MINIO_ROOT_USER": "owner",
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }

    def set_up(self):
        self.endpoint = f"http://127.0.0.1:{self.port}"
        credentials = {"aws_access_key_id": "owner", "aws_secret_access_key": PASSWORD}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=self.endpoint, **credentials)
        listen_options = ["--address", f"127.0.0.1:{self.port}", "--certs-dir", "certs"]
        return [find_executable("minio"), "server", *listen_options, "data"]

    def is_ready(self):
        return requests.get(f"{self.endpoint}/minio/health/cluster", timeout=30).ok

    def create_bucket(self):
        name = f"site-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        return f"s3://owner:{URL_ENCODED_PASSWORD}@{name}/files?endpoint={self.endpoint}"


class Nginx(ServerProcess):
    """nginx with deploy/nginx.conf, changing only the addresses and the certificate directory."""

    def __init__(self, upstream_ports):
        self.upstream_ports = upstream_ports

    def set_up(self):
        self.directory.chmod(0o755)  # The worker processes do not run as root.
        self.url, self.ca_path = f"https://127.0.0.1:{self.port}", self.directory / "authority.pem"
        ca = trustme.CA()
        ca.cert_pem.write_to_path(self.ca_path)
        certificate = ca.issue_cert("127.0.0.1")
        certificate.cert_chain_pems[0].write_to_path(self.directory / "fullchain.pem")
        certificate.private_key_pem.write_to_path(self.directory / "privkey.pem")

        config = (ROOT / "deploy/nginx.conf").read_text()
        for old, new in {
            "172.29.80.11:8000": f"127.0.0.1:{self.upstream_ports[0]}",
            "172.29.80.12:8000": f"127.0.0.1:{self.upstream_ports[1]}",
            "listen 80": f"listen 127.0.0.1:{find_free_port()}",
            "listen 443": f"listen 127.0.0.1:{self.port}",
            "/etc/nginx/tls": str(self.directory),
        }.items():
            assert old in config
            config = config.replace(old, new)
        temp_names = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        test_directives = "".join(f"{name}_temp_path {name};" for name in temp_names)
        test_directives += "access_log off; add_header X-Served-By $upstream_addr always;"
        (self.directory / "nginx.conf").write_text(
            f"daemon off; pid pid; error_log stderr; events {{}} "
            f"http {{ {test_directives}\n{config} }}"
        )
        return [find_executable("nginx"), "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"]
