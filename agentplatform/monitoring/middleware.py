from collections.abc import Callable
from functools import cache
from typing import Any

from django.http import HttpRequest, HttpResponse
from django_prometheus.middleware import PrometheusAfterMiddleware

PROBE_PATHS = ("/metrics", "/healthz")


class RequestMetricsMiddleware(PrometheusAfterMiddleware):
    def label_metric(self, metric: Any, request: Any, response: Any = None, **labels: str) -> Any:
        # django-prometheus would add a histogram series for every nonstandard HTTP method that a
        # client sends.
        if "method" in labels:
            labels["method"] = self._method(request)
        return get_labelled_metric(metric, **labels) if labels else metric


@cache
def get_labelled_metric(metric: Any, **labels: str) -> Any:
    return metric.labels(**labels)


def allow_any_host_for_probes(get_response: Callable[[HttpRequest], HttpResponse]) -> Any:
    """Skip host validation for PROBE_PATHS.

    Prometheus and load balancers reach each process at an address that is not in ALLOWED_HOSTS.
    """

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path in PROBE_PATHS:
            request.META["HTTP_HOST"] = "localhost"
        return get_response(request)

    return middleware
