"""Test each preset against a local fake of its service. No test calls the real service."""

import re

import pytest
from django.contrib.auth.models import Group

from tests.conftest import SYSTEM
from tests.tools_app.http.fake_server import FakeResponse
from tools_app.access.grants import grant_permissions
from tools_app.http.models import Argument, Connection
from tools_app.http.operation_drafts import add_operation, load_presets


@pytest.fixture
def install_preset(api_server, clerk):
    def create_from_preset(name, **fixed_values):
        connection = Connection(
            **load_presets()[name]["connection"], client_id="app", secret="hush"
        )
        for field in Connection.endpoint_fields:
            setattr(
                connection,
                field,
                re.sub(r"^\w+://[^/]+", api_server.url, getattr(connection, field)),
            )
        connection.full_clean()
        connection.save()
        [draft] = load_presets()[name]["operations"]
        operation = add_operation(connection, draft, SYSTEM)
        grant_permissions(Group.objects.get(), [operation.tool], SYSTEM)
        for argument_name, value in fixed_values.items():
            argument = Argument.objects.get(name=argument_name, value="")
            argument.value = value
            argument.save()

    return create_from_preset


def test_elasticsearch_preset(install_preset, api_server, clerk):
    install_preset("elasticsearch", index="manuals")
    hits = {
        "total": {"value": 1, "relation": "eq"},
        "hits": [{"_id": "a", "_source": {"t": "Pump"}}],
    }
    response = {"timed_out": False, "_shards": {"failed": 0}, "hits": hits}
    api_server.routes["POST /manuals/_search"] = response
    result = clerk.get_tool_result("elasticsearch_search", keywords='pump"}')
    assert (result["columns"], result["rows"]) == (["id", "t"], [["a", "Pump"]])
    assert api_server.requests[0].json == {
        "query": {"simple_query_string": {"query": 'pump"}'}},
        "track_total_hits": True,
        "size": 200,
        "from": 0,
    }
    response["_shards"]["failed"] = 1
    assert clerk.call_tool("elasticsearch_search", keywords="pump")["status"] == "failed"


def test_preset_fails_until_its_fixed_values_are_set(install_preset, api_server, clerk):
    install_preset("feishu")
    assert "must fill in app_token" in clerk.call_tool("feishu_records")["error"]
    assert api_server.requests == []


def test_flink_preset(install_preset, api_server, clerk):
    install_preset("flink")
    job = {"jid": "a5", "name": "etl", "state": "RUNNING", "start-time": 17, "duration": 4}
    api_server.routes["GET /jobs/overview"] = {"jobs": [job | {"tasks": {}}]}
    result = clerk.get_tool_result("flink_jobs")
    assert (result["rows"], result["truncated"]) == ([["a5", "etl", "RUNNING", 17, 4]], False)


def test_feishu_preset(install_preset, api_server, clerk):
    def handle_search(request):
        assert request.headers["Authorization"] == "Bearer t-1" and request.json == {}
        segments = [{"type": "text", "text": "无锡"}, {"type": "text", "text": "泵业"}]
        page = request.query.get("page_token", "first")
        items = [{"record_id": page, "fields": {"数量": 3, "客户": segments}}]
        data = {"items": items, "has_more": page == "first", "page_token": "last", "total": 2}
        return {"code": 0, "data": data}

    install_preset("feishu", app_token="base", table_id="tbl")
    token = {"code": 0, "tenant_access_token": "t-1", "expire": 7200}
    records_route = "POST /open-apis/bitable/v1/apps/base/tables/tbl/records/search"
    api_server.routes = {
        "POST /open-apis/auth/v3/tenant_access_token/internal": token,
        records_route: handle_search,
    }
    result = clerk.get_tool_result("feishu_records")
    assert result["rows"] == [["first", 3, "无锡泵业"], ["last", 3, "无锡泵业"]]
    assert not result["truncated"]
    assert api_server.requests[0].json == {"app_id": "app", "app_secret": "hush"}
    api_server.routes[records_route] = {"code": 1254004, "msg": "WrongTableId"}
    assert "code 1254004" in clerk.call_tool("feishu_records")["error"]


def test_dingtalk_preset(install_preset, api_server, clerk):
    install_preset("dingtalk")
    approval = {
        "title": "请假",
        "status": "RUNNING",
        "result": "",
        "createTime": "2030-02-01T09:00Z",
    }
    approval["formComponentValues"] = [{"name": "事由", "value": "看病"}]
    api_server.routes["POST /v1.0/oauth2/accessToken"] = {"accessToken": "t-3", "expireIn": 7200}
    route = "GET /v1.0/workflow/processInstances"
    api_server.routes[route] = {"success": "true", "result": approval}
    assert clerk.get_tool_result("dingtalk_approval", instance_id="a-1") == {
        "title": "请假",
        "status": "RUNNING",
        "result": "",
        "started": "2030-02-01T09:00Z",
        "finished": None,
    }
    token_request, api_request = api_server.requests
    assert token_request.json == {"appKey": "app", "appSecret": "hush"}
    assert api_request.headers["x-acs-dingtalk-access-token"] == "t-3"
    assert api_request.query == {"processInstanceId": "a-1"}
    api_server.routes[route] = FakeResponse({"code": "aflowProcessInstNotExist"}, 400)
    assert (
        "aflowProcessInstNotExist" in clerk.call_tool("dingtalk_approval", instance_id="b")["error"]
    )


def test_yonyou_preset(install_preset, api_server, clerk):
    def handle_stock_query(request):
        row = {
            "whname": "主仓",
            "invcode": request.query["page_index"],
            "invname": "泵",
            "qty": "4.5",
        }
        return {"errcode": "0", "row_count": "2", "currentstock": [row | {"availqty": 4}]}

    install_preset("yonyou", from_account="us", to_account="them", app_key="app")
    api_server.routes["GET /system/token"] = {
        "errcode": "0",
        "token": {"id": "t-2", "expiresIn": 7200},
    }
    api_server.routes["GET /api/currentstock/batch_get"] = handle_stock_query
    rows = clerk.get_tool_result("yonyou_stock", item="泵")["rows"]
    assert rows == [["主仓", code, "泵", None, 4.5, 4] for code in "12"]
    assert api_server.requests[0].query == {"app_key": "app", "app_secret": "hush"}
    assert api_server.requests[1].query == {
        "from_account": "us",
        "to_account": "them",
        "app_key": "app",
        "token": "t-2",
        "invname": "泵",
        "page_index": "1",
        "rows_per_page": "20",
    }


def test_open_meteo_preset(install_preset, api_server, clerk):
    def handle_forecast(request):
        daily = {name: [n, n + 0.5] for n, name in enumerate(request.query["daily"].split(","))}
        return {"daily": {"time": ["2027-01-02", "2027-01-03"]} | daily}

    install_preset("open_meteo")
    api_server.routes["GET /v1/forecast"] = handle_forecast
    rows = clerk.get_tool_result("weather_forecast", latitude=31.2, longitude=121.5)["rows"]
    assert rows == [["2027-01-02", 0, 1, 2, 3], ["2027-01-03", 0.5, 1.5, 2.5, 3.5]]
    assert api_server.requests[0].query["latitude"] == "31.2"
