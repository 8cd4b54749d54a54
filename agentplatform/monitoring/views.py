import socket

from django.db import DatabaseError, connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from drf_spectacular.utils import extend_schema
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from rest_framework.decorators import api_view
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request

from agentplatform.monitoring.collectors import MetricsCollector


def check_health(request: HttpRequest) -> JsonResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except DatabaseError:
        return JsonResponse({"status": "no database"}, status=503)
    return JsonResponse({"status": "ok"})


@extend_schema(exclude=True)
@api_view(["GET"])
def export_metrics(request: Request) -> HttpResponse:
    if not request.user.has_perm("audit_app.view_metrics"):
        raise PermissionDenied
    collector = MetricsCollector(process=f"{socket.gethostname()}:{request.META['SERVER_PORT']}")
    return HttpResponse(generate_latest(collector), content_type=CONTENT_TYPE_PLAIN_0_0_4)
