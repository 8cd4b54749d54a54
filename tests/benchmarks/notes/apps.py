import os

from django.apps import AppConfig
from django.urls import path


class NotesConfig(AppConfig):
    name = "tests.benchmarks.notes"

    def ready(self):
        if os.environ.get("BENCHMARK_BARE_VIEW"):
            from tests.benchmarks.notes.baseline_view import run_baseline_query
            from tools_app.api.urls import urlpatterns

            urlpatterns.insert(0, path("bare/", run_baseline_query))
