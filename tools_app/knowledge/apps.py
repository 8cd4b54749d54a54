from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class KnowledgeConfig(AppConfig):
    name = "tools_app.knowledge"
    verbose_name = _("Knowledge")

    def ready(self) -> None:
        from tools_app.access.provenance import OriginType, origin_types
        from tools_app.database.schema_prompt import example_builders, table_rankers
        from tools_app.knowledge.manuals import build_manual_checker
        from tools_app.knowledge.tables import search_tables
        from tools_app.knowledge.verified_queries import add_examples_to_prompt

        origin_types["manual"] = OriginType(build_manual_checker)
        table_rankers.append(search_tables)
        example_builders.append(add_examples_to_prompt)
