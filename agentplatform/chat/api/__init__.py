from django.urls import path

from agentplatform.chat.api import conversations, handovers, turns

urlpatterns = [
    path("chat/", turns.send_message),
    path("assistants/", conversations.list_assistants),
    path("assistants/<slug:name>/abilities/", conversations.get_capabilities),
    path("conversations/", conversations.list_conversations),
    path("conversations/<uuid:conversation_id>/", conversations.ConversationView.as_view()),
    path("conversations/<uuid:conversation_id>/export/", conversations.export_conversation),
    path("conversations/<uuid:conversation_id>/stop/", turns.stop_turn),
    path("conversations/<uuid:conversation_id>/retry/", turns.retry_turn),
    path("conversations/<uuid:conversation_id>/person/", handovers.set_handover),
    path("turns/<uuid:turn_id>/rating/", conversations.rate_turn),
    path("handovers/", handovers.list_handovers),
    path("handovers/<uuid:conversation_id>/", handovers.get_handover),
    path("handovers/<uuid:conversation_id>/reply/", handovers.send_staff_reply),
    path("handovers/<uuid:conversation_id>/back/", handovers.end_handover),
]
