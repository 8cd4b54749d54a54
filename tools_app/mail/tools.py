import re
from collections.abc import Iterable
from typing import Annotated, Any

from django.utils.translation import gettext as _
from pydantic import Field

from agentplatform.core.db.compiled_queries import CompiledQuery
from templates_app.layouts import get_layout_version
from templates_app.models import Attachment, DocumentTemplate, MailTemplate
from tools_app.access.caller import Caller
from tools_app.definitions.argument_types import OneOrMany, PositiveInteger
from tools_app.definitions.registry import tool
from tools_app.documents.template_lookup import (
    get_published_version,
    get_template_content_query,
    resolve_template,
)
from tools_app.documents.variable_binding import VariableBinder, format_template_signature
from tools_app.exceptions import Invalid
from tools_app.execution.results import load_result
from tools_app.mail.addresses import clean_address
from tools_app.mail.attachments import resolve_attachments
from tools_app.mail.effects import SendEmailEffect
from tools_app.mail.merge import MailMerge, Recipient, iter_recipients
from tools_app.mail.merge_arguments import (
    check_redundant_addresses,
    drop_copied_cells,
    get_address_column,
    list_cells,
    make_recipients_error,
)
from tools_app.mail.models import EmailBatch

MAX_CC_ADDRESSES = 10

query_attachments = CompiledQuery(lambda: Attachment.objects.values_list("pk", "name", "shared"))
query_published_documents = CompiledQuery(
    lambda: DocumentTemplate.objects.exclude(published=None).values_list(
        "pk", "name", "published__content"
    )
)

# If these parameters were always listed, a small model would invent a value for each.
HEADER_PARAMETERS_NOTE = "send_email also takes subject, cc (a list) and reply_to."
HEADER_REQUEST_PATTERN = re.compile(
    r"\b(?:cc|copy(?:ing)?|repl(?:y|ies)|subject|titled?)\b|抄送|回复|主题|标题", re.I
)


def build_template_prompt(caller: Caller) -> str:
    templates = get_template_content_query(MailTemplate)(caller.user.pk)
    if not templates:
        return "This user may send no mail templates."
    if (request := caller.prompt_request) and HEADER_REQUEST_PATTERN.search(request.question):
        request.question_notes.append(HEADER_PARAMETERS_NOTE)
    files = query_attachments()
    has_documents = any(content["document"] for *_fields, content in templates)
    documents = query_published_documents() if has_documents else []
    lines, listed_names = [], set()
    for template, description, content in templates:
        own_documents = {
            name: document_content
            for pk, name, document_content in documents
            if pk == content["document"]
        }
        attached = [name for pk, name, _shared in files if pk in content["attachments"]]
        attached += (f"{name}.pdf" for name in own_documents)
        listed_names.update(attached)
        signature = format_template_signature(template, content, *own_documents.values())
        line = f"- {signature} {description}".strip()
        lines.append(line + (f" Attaches: {', '.join(attached)}" if attached else ""))
    if shared := [name for _pk, name, is_shared in files if is_shared and name not in listed_names]:
        lines.append(f"Other files for attachments: {', '.join(shared)}")
    has_row_list = any("rows" in line for line in lines)
    heading = "Mail templates" + " (rows = each recipient's own rows)" * has_row_list
    return "\n".join([f"{heading}:", *lines])


@tool(
    briefing=build_template_prompt,
    time_limit=120,
    unaudited=("data",),
    unlisted_parameters=("subject", "cc", "reply_to"),
)
def send_email(
    caller: Caller,
    template: str,
    result: str = "",
    to_column: str = "email",
    first: PositiveInteger | None = None,
    variables: dict[str, str] = {},
    to: OneOrMany[str] = [],
    data: dict[str, Any] = {},
    attachments: OneOrMany[str] = [],
    subject: Annotated[str, Field(max_length=300)] = "",
    cc: OneOrMany[str] = [],
    reply_to: str = "",
) -> SendEmailEffect:
    """Send a mail template to each row of a result, or to addresses. Do not ask
    first: the user approves it.

    Args:
        first: Only the top N rows.
        to: Only addresses the user typed.
        data: Fixed variables.
        subject: If dictated.
    """
    mail_template = resolve_template(MailTemplate, caller, template)
    version = get_published_version(mail_template)
    if not (result or to):
        raise make_recipients_error()
    if subject and not version.content["allow_subject"]:
        raise Invalid(_("This template's subject cannot be replaced. Omit subject."))
    if len(cc) > MAX_CC_ADDRESSES:
        raise Invalid(_("cc accepts at most %d addresses.") % MAX_CC_ADDRESSES)
    attachment_set = resolve_attachments(caller, version, attachments)
    contents = [
        version.content,
        *(document.content for document in attachment_set.documents.values()),
    ]

    recipients: Iterable[Recipient]
    warnings = []
    if not result:
        binding = VariableBinder(contents, data)
        recipients = (
            Recipient(row_number, address, address, data)
            for row_number, address in enumerate(to, 1)
        )
    else:
        source = load_result(caller, result)
        to_column = get_address_column(source, to_column)
        check_redundant_addresses(to, list_cells(source, to_column)[:first])
        variables = drop_copied_cells(variables, source)
        binding = VariableBinder(contents, data, source.columns, variables, group_column=to_column)
        recipients = iter_recipients(caller, source, binding, to_column, first)
        if binding.has_row_list and not source.truncated and source.total != len(source.rows):
            warnings.append(
                _("The query had a limit, so an email may lack some of its recipient's rows.")
            )
    batch = EmailBatch.objects.create(
        asker=caller.user,
        asker_name=caller.user.username,
        trace_id=caller.trace_id,
        template=mail_template,
        version=version,
        layout=get_layout_version(version.content),
        documents=[
            [document.pk, getattr(get_layout_version(document.content), "pk", None)]
            for document in attachment_set.documents.values()
        ],
        subject=subject,
        cc=list(dict.fromkeys(map(require_valid_address, cc))),
        reply_to=reply_to and require_valid_address(reply_to),
    )
    batch.files.set(attachment_set.files)
    return MailMerge(caller, batch, binding).create_held_messages(recipients, warnings)


def require_valid_address(text: str) -> str:
    if address := clean_address(text):
        return address
    raise Invalid(_("“%s” is not a valid email address.") % text[:100])
