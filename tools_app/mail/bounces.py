"""The endpoint for bounce reports from a mail provider or a job that reads the return mailbox."""

import re

from django.db import transaction
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, Field
from rest_framework.decorators import api_view
from rest_framework.exceptions import ParseError
from rest_framework.request import Request
from rest_framework.response import Response

from agentplatform.core import metrics
from audit_app.recording import Actor
from tools_app.api.utils import ErrorResponse, parse_body, require_permission
from tools_app.json_values import sanitize_text
from tools_app.mail import delivery_status
from tools_app.mail.addresses import clean_address
from tools_app.mail.models import DeliveryStatus, OutboxMessage


class BounceRequest(BaseModel):
    address: str = Field("", description="Provide address, message_id, or both.")
    message_id: str = ""
    reason: str = Field("", max_length=1000)
    permanent: bool = Field(True, description="Only a permanent bounce suppresses the address.")


@extend_schema(
    request=BounceRequest, responses={204: None} | dict.fromkeys([400, 403, 404], ErrorResponse)
)
@api_view(["POST"])
def report_bounce(request: Request) -> Response:
    """Mark an email as bounced. A permanent bounce adds its address to the suppression list."""
    actor = require_permission(request, "mail.add_suppression")
    bounce = parse_body(request, BounceRequest)
    message = find_outbox_message(sanitize_text(bounce.message_id)) if bounce.message_id else None
    # Some providers replace the Message-ID, so an unknown one is an error only without an address.
    if bounce.message_id and not (message or bounce.address):
        raise OutboxMessage.DoesNotExist
    address = clean_address(bounce.address or (message and message.address))
    if address is None:
        raise ParseError(_("Provide a valid address or a message_id."))
    if message and message.address.lower() != address.lower():
        message = None  # The bounce is for a cc recipient.
    record_bounce(address, message, bounce, actor)
    return Response(status=204)


def find_outbox_message(message_id: str) -> OutboxMessage | None:
    bare_id = message_id.strip().strip("<>")
    pk_match = re.match(r"\d{1,18}", bare_id)
    return OutboxMessage.objects.filter(
        pk=pk_match[0] if pk_match else 0, message_id=f"<{bare_id}>"
    ).first()


@transaction.atomic
def record_bounce(
    address: str, message: OutboxMessage | None, bounce: BounceRequest, actor: Actor
) -> None:
    if bounce.permanent:
        delivery_status.suppress_address(address, _("An email bounced."), message, actor)
    if message:
        delivered = OutboxMessage.objects.filter(
            pk=message.pk, state__in=[DeliveryStatus.SENT, DeliveryStatus.UNKNOWN]
        )
        if not delivered.update(
            state=DeliveryStatus.BOUNCED, problem=f"Bounce: {sanitize_text(bounce.reason)}"
        ):
            return
        delivery_status.audit_delivery(
            message.mailing, message, DeliveryStatus.BOUNCED, details={"reported_by": actor.name}
        )
    # Also counts bounces reported by address only.
    metrics.EMAIL_DELIVERY_ATTEMPTS.labels(DeliveryStatus.BOUNCED).inc()
