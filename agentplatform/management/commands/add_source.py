from typing import Any

from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.core.management import CommandError, CommandParser
from django.utils.translation import gettext as _

from agentplatform.core.error_messages import format_name_suggestions
from agentplatform.hosting.bootstrap import SiteCommand
from tools_app.database.access_rules import grant_full_access
from tools_app.database.connections import split_url
from tools_app.database.models import DataSource
from tools_app.database.schema_sync import sync_schema


class Command(SiteCommand):
    help = "Register a data source and read its schema. Run it again to refresh the schema."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name")
        parser.add_argument("url", help="a SQLAlchemy URL")
        parser.add_argument(
            "--allow-all",
            action="append",
            default=[],
            dest="roles",
            metavar="ROLE",
            help="grant this role access to every table, column and row",
        )

    def handle(self, name: str, url: str, roles: list[str], **options: Any) -> None:
        roles_by_name = {role.name: role for role in Group.objects.all()}
        for role in set(roles) - roles_by_name.keys():
            raise CommandError(
                _("There is no role “%s”.") % role
                + f" {format_name_suggestions(role, roles_by_name)}"
            )
        source_url, password = split_url(url)
        source = DataSource.objects.filter(name=name).first() or DataSource(
            name=name, url=source_url
        )
        if source.url != source_url:
            raise CommandError(
                _("“%s” already has a different URL. Change it in the admin.") % name
            )
        source.secret = password or source.secret
        try:
            source.full_clean()
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from None
        self.write_output(str(sync_schema(source, self.actor)))
        for role in roles:
            grant_full_access(roles_by_name[role], source, self.actor)
            self.write_output(_("Granted %s access to all tables.") % role)
