"""ASGI request handling for a server whose responses mostly wait for a language model."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.contrib.staticfiles import finders
from django.core.exceptions import RequestAborted
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.exception import response_for_exception
from django.http import FileResponse, HttpResponseBase
from servestatic import ServeStaticASGI

from agentplatform.core.thread_pools import REQUEST_THREADS, run_in_thread
from agentplatform.mcp_server import serve_mcp
from tools_app.api.utils import DeferredResponse


class PooledHandler(ASGIHandler):
    """Runs the middleware and the view in a single call on a fixed thread pool.

    Django's `ASGIHandler` creates a thread and a database connection per request, and switches
    threads twice per middleware.
    """

    def __init__(self) -> None:
        self.load_middleware(is_async=False)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        with suppress(RequestAborted), await self.read_body(receive) as body:
            request, response = self.create_request(scope, body)
            if request is not None:
                response = await run_in_thread(REQUEST_THREADS, self.build_response, request)
            assert response is not None
            if response.streaming or isinstance(response, DeferredResponse):
                with cancel_on_disconnect(receive):
                    await self.send_async_response(request, response, send)
            else:
                await self.send_response(response, send)

    def build_response(self, request: Any) -> HttpResponseBase:
        request.supports_deferred_response = True
        response = self.get_response(request)
        if isinstance(response, FileResponse):
            response.block_size = self.chunk_size
        elif not response.streaming:
            response.close()  # The content stays readable, and closing here saves a thread switch.
        return response

    async def send_async_response(
        self, request: Any, response: HttpResponseBase, send: Any
    ) -> None:
        try:
            if isinstance(response, DeferredResponse):
                try:
                    await response.resolve_content()
                except Exception as error:
                    response = await run_in_thread(
                        REQUEST_THREADS, response_for_exception, request, error
                    )
            await self.send_response(response, send)
        finally:
            if not response.closed:
                await run_in_thread(REQUEST_THREADS, response.close)


@contextmanager
def cancel_on_disconnect(receive: Any) -> Iterator[None]:
    """Cancel the current task if the client disconnects.

    After the request body has been read, `receive` can only return `http.disconnect`.
    """
    request_task: Any = asyncio.current_task()
    disconnect_task = asyncio.ensure_future(receive())
    disconnect_task.add_done_callback(lambda task: task.cancelled() or request_task.cancel())
    try:
        yield
    finally:
        disconnect_task.cancel()


def wrap_with_mcp(application: Any) -> Any:
    async def route_request(scope: Any, receive: Any, send: Any) -> None:
        handler = serve_mcp if scope["path"] in ("/mcp", "/mcp/") else application
        await handler(scope, receive, send)

    return route_request


def wrap_with_static_files(application: Any) -> Any:
    """Serve static files from their source directories, so that `collectstatic` is not needed."""
    server = ServeStaticASGI(application, max_age=60)
    directories = [s.location for finder in finders.get_finders() for s in finder.storages.values()]  # type: ignore[attr-defined]
    for directory in reversed(directories):  # Earlier apps take precedence, as in Django.
        server.add_files(directory, prefix="/static/")
    return server
