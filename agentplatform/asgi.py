import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agentplatform.settings")
django.setup(set_prefix=False)

from channels.routing import ProtocolTypeRouter, URLRouter  # noqa: E402
from django.urls import path  # noqa: E402

from agentplatform.accounts.websocket_authentication import wrap_with_jwks_prefetch  # noqa: E402
from agentplatform.chat.consumers import ChatConsumer  # noqa: E402
from agentplatform.hosting.handlers import PooledHandler, wrap_with_mcp, wrap_with_static_files  # noqa: E402
from agentplatform.monitoring.request_ids import wrap_with_request_id  # noqa: E402

application = ProtocolTypeRouter(
    {
        "http": wrap_with_request_id(wrap_with_static_files(wrap_with_mcp(PooledHandler()))),
        "websocket": URLRouter([path("ws/chat/", wrap_with_jwks_prefetch(ChatConsumer.as_asgi()))]),
    }
)
