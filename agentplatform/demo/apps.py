from django.apps import AppConfig


class DemoConfig(AppConfig):
    name = "agentplatform.demo"

    def ready(self) -> None:
        from agentplatform.demo import hr_tools, receivers, storefront  # noqa: F401
