"""MySQL sources with a minimal read-only account, and with other clients' URL options."""

import secrets
import ssl

import pytest
import sqlalchemy as sa

from tests.support.databases import SourceDatabase, create_temporary_database
from tests.tools_app.database.conftest import query_rows
from tools_app.database.adapters.mysql_urls import get_tls_arguments
from tools_app.database.connections import open_session
from tools_app.database.models import DataSource
from tools_app.database.reflection import check_source
from tools_app.database.sql import make_raw_sql
from tools_app.exceptions import ToolError


@pytest.fixture
def owner(site, tmp_path):
    with create_temporary_database("mysql", tmp_path) as database:
        yield database


@pytest.fixture
def reader_url(owner):
    url = sa.make_url(owner.url).set(username=f"r{secrets.token_hex(4)}", password="a password")
    host = owner.run("SELECT SUBSTRING_INDEX(CURRENT_USER(), '@', -1)")[0][0]
    owner.reader = f"'{url.username}'@'{host}'"
    owner.run(f"CREATE USER {owner.reader} IDENTIFIED BY '{url.password}'")
    yield url.render_as_string(hide_password=False)
    owner.run(f"DROP USER {owner.reader}")


def test_account_with_only_select_privileges(owner, reader_url, kim_client):
    owner.run(
        "CREATE TABLE teams (id INT PRIMARY KEY, name VARCHAR(9)) COMMENT 'Our teams'",
        "CREATE TABLE staff (id INT, salary INT, name VARCHAR(9), PRIMARY KEY (id, salary))",
        "CREATE TABLE gone (n INT)",
        "CREATE TABLE write_only (n INT)",
        "CREATE VIEW names AS SELECT name FROM teams",
        "CREATE VIEW broken AS SELECT n FROM gone",
        "INSERT INTO teams VALUES (1, 'Sales')",
        "INSERT INTO staff VALUES (1, 900, 'Kim')",
        *(f"GRANT SELECT ON {name} TO {owner.reader}" for name in ("teams", "names", "broken")),
        f"GRANT SELECT (id, name), INSERT (salary) ON staff TO {owner.reader}",
        f"GRANT INSERT ON write_only TO {owner.reader}",
        "DROP TABLE gone",
    )
    with SourceDatabase("mysql", reader_url) as database:
        changes = database.register_source(allowed_role="kim")
        assert changes.added == ["names", "staff", "teams"]
        assert [item.split()[0] for item in changes.skipped] == ["broken", "write_only"]
        assert database.get_table("teams").comment == "Our teams"
        assert query_rows(kim_client, "names") == [["Sales"]]
        assert query_rows(kim_client, "staff") == [[1, "Kim"]]
        assert "no key" in kim_client.call_tool("get_record", table="staff", id=1)["error"]

        owner.run(
            f"REVOKE SELECT ON teams FROM {owner.reader}",
            f"REVOKE SELECT (name) ON staff FROM {owner.reader}",
        )
        for table in ("teams", "staff"):
            assert "grant it SELECT" in kim_client.call_tool("query_records", table=table)["error"]


@pytest.mark.parametrize(
    "query", ["ssl-mode=REQUIRED", "sslmode=require", "useSSL=true&serverTimezone=UTC", "ssl=true"]
)
def test_required_tls_never_falls_back_to_plain_text(owner, query):
    status_sql = make_raw_sql("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
    source = DataSource(name="tls", url=f"{owner.url}?{query}")
    if owner.run("SHOW SESSION STATUS LIKE 'Ssl_cipher'")[0][1]:  # The server supports TLS.
        with open_session(source) as session:
            ((_name, cipher),) = session.iter_rows(status_sql)
        assert cipher
    else:
        with pytest.raises(ToolError, match="SSL is required"):
            check_source(source)


def test_url_options_connect_or_raise_a_clear_error(owner):
    for query in ("ssl-mode=DISABLED", "useSSL=false", "sslmode=prefer", "charset=utf8mb4"):
        check_source(DataSource(url=f"{owner.url}?{query}"))
    for query, message in [
        ("ssl-mode=MAYBE", "must be one of: DISABLED"),
        ("colour=red", "“colour” is not supported"),
        ("ssl-ca=/missing.pem", "option in the URL is invalid"),
        ("write_timeout=soon", "option in the URL is invalid"),
    ]:
        with pytest.raises(ToolError, match=message):
            check_source(DataSource(url=f"{owner.url}?{query}"))


@pytest.mark.parametrize(
    ("query", "verify_mode", "check_hostname"),
    [
        ("ssl-mode=REQUIRED", ssl.CERT_NONE, False),
        ("useSSL=false&sslMode=VERIFY_CA", ssl.CERT_REQUIRED, False),
        ("useSSL=true&verifyServerCertificate=true", ssl.CERT_REQUIRED, False),
        ("sslmode=verify-full", ssl.CERT_REQUIRED, True),
    ],
)
def test_strongest_requested_tls_mode_applies(query, verify_mode, check_hostname):
    context = get_tls_arguments(sa.make_url(f"mysql://db/sales?{query}"))["ssl"]
    assert (context.verify_mode, context.check_hostname) == (verify_mode, check_hostname)
