"""A scripted model served over HTTP, and builders for its replies."""

import asyncio
import json
import threading

from tests.support.model_server import ModelServer

REFERENCE_PROMPT = (
    "Find last month's East China customers with sales over 500,000, rank them by collection "
    "rate, and send the top three a thank-you letter with the product manual attached."
)
REFERENCE_PROMPT_ZH = (
    "找出上个月华东地区销售额超过50万的客户，按回款率排序，给前三名发送感谢信并附上产品手册。"
)
TOP_CUSTOMERS = {
    "source": "sales",
    "table": "monthly_sales",
    "columns": ["name", "email", "sales", "collection_rate"],
    "filters": [
        {"column": "month", "op": "=", "value": "last_month"},
        {"column": "region", "op": "=", "value": "East China"},
        {"column": "sales", "op": ">", "value": 500000},
    ],
    "order_by": ["collection_rate desc", "sales desc"],
}
FINAL_ANSWER = "The **three** thank-you letters are on their way, each with the product manual."


def make_tool_call_reply(name, /, **arguments):
    return {"tool_calls": [{"name": name, "arguments": arguments}]}


def merge_tool_call_replies(*steps):
    return {"tool_calls": [call for step in steps for call in step["tool_calls"]]}


def make_text_reply(text, chunks=1):
    return {"text": text, "chunks": chunks}


def make_reply_sequence(*steps):
    """Return a step that serves the next of `steps` on each request, then repeats the last."""
    return {"tries": list(steps)}


def make_sse_reply(*deltas, finish_reason=None, error=None, usages=()):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"finish_reason": finish_reason}]}] * bool(finish_reason)
    chunks += [{"error": {"message": error}}] * bool(error) + [{"usage": usage} for usage in usages]
    return {"sse": [f"data: {json.dumps(chunk)}\n" for chunk in chunks]}


REFERENCE_SCRIPT = [
    make_tool_call_reply("query_records", **TOP_CUSTOMERS),
    make_tool_call_reply("send_email", template="thank_you", result="$RESULT", first=3),
    make_text_reply(FINAL_ANSWER, chunks=12),
]


class ScriptedModel(ModelServer):
    def __init__(self):
        super().__init__([])
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        coroutine = asyncio.start_server(self.handle_connection, "127.0.0.1", 0)
        self.server = asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}/v1"

    def set_script(self, *steps, first_token_s=0, chunk_s=0):
        self.script, self.first_token_s, self.chunk_s = list(steps), first_token_s, chunk_s

    @property
    def last_messages(self):
        return self.recent_requests[-1]["messages"]

    @property
    def tool_replies(self):
        return [message["content"] for message in self.last_messages if message["role"] == "tool"]
