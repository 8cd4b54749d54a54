"""A database outage is not reported as a query error, and does not block a thread indefinitely."""

import socket

import pytest

from tests.support.databases import create_temporary_database
from tests.tools_app.database.conftest import query_ids
from tools_app.database.adapters import mysql
from tools_app.database.connections import open_session
from tools_app.database.models import DataSource
from tools_app.database.reflection import check_source
from tools_app.database.sql import make_raw_sql
from tools_app.exceptions import ToolError


def test_mysql_connection_times_out_without_handshake(monkeypatch):
    monkeypatch.setattr(mysql, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        source = DataSource(
            url=f"mysql://reader@127.0.0.1:{unresponsive_server.getsockname()[1]}/sales"
        )
        with pytest.raises(ToolError, match="timed out"):
            check_source(source)


def test_mysql_query_can_outlast_connect_timeout(site, tmp_path, monkeypatch):
    monkeypatch.setattr(mysql, "CONNECT_TIMEOUT_SECONDS", 2)
    with create_temporary_database("mysql", tmp_path) as company_db:
        company_db.register_source()
        with open_session(company_db.source, 60) as database:
            assert list(database.iter_rows(make_raw_sql("SELECT SLEEP(2.2)"))) == [(0,)]


def test_connection_loss_during_query_is_reported_as_outage(company_db, kim_client):
    company_db.run("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    company_db.register_source(allowed_role="kim")
    connection_id_sql = {"postgres": "pg_backend_pid()", "mysql": "CONNECTION_ID()", "sqlite": "0"}
    with (
        pytest.raises(ToolError, match="cannot be reached"),
        open_session(company_db.source, 60) as db_session,
    ):
        ((connection_id,),) = db_session.iter_rows(
            make_raw_sql(f"SELECT {connection_id_sql[company_db.engine]}")
        )
        company_db.run(
            postgres=[f"SELECT pg_terminate_backend({connection_id}, 5000)"],
            mysql=[f"KILL {connection_id}"],
            sqlite=["BEGIN EXCLUSIVE"],
        )
        list(db_session.iter_rows(make_raw_sql("SELECT id FROM t")))
    company_db.run(sqlite=["COMMIT"])
    assert query_ids(kim_client, "t") == [1]
