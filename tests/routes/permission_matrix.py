"""The permission matrix: which callers may use each route, according to the docs.

Every route needs a row. The columns are the request, the allowed callers, and the outcome for other
callers. `{name}` placeholders are objects owned by `sales_east` (api_factories.py,
admin_factories.py). Three rules apply to every row:

- An unauthenticated caller gets 401 or a redirect to the login page. API keys and tokens do not
  authenticate page requests, only staff are authenticated in the admin, and an MCP key is valid
  only on /mcp.
- A limited key and an external user get 403 from the API unless the row names them. "404, also
  external" means that the route accepts external users, but the object is not theirs.
- A request that "lists" a value succeeds only if the response contains the value. Otherwise its
  outcome is "nothing".
"""

# ruff: noqa: E501

from dataclasses import dataclass

CALLERS = {
    "anonymous": "",
    "deactivated": "an administrator who was deactivated while signed in",
    "deactivated_key": "that administrator's API key",
    "external": "a token from an issuer whose role is Shoppers",
    "key": "an API key of sales_east",
    "limited_key": "an API key limited to calculate and read_file",
    "mcp_key": "an API key for an MCP client",
    **dict.fromkeys(["shopper", "sales_east", "finance", "manager", "admin"], "a demo user"),
    **dict.fromkeys(["editor", "steward", "approver", "auditor"], "in one built-in staff role"),
    "bare_staff": "staff with no role or permission",
    "delegate": "staff with every permission, but no role",
    "root": "a superuser with no role",
}
CALLER_GROUPS = {
    "nobody": "",
    "everyone": " ".join(CALLERS),
    "owner": "sales_east key",
    "office": "owner finance manager admin",
    "administrators": "admin root",
    "permitted": "administrators delegate",
    "staff": "permitted editor steward auditor bare_staff",
    "session_users": "staff approver shopper sales_east finance manager",
    "users": "session_users key",
}

API = """
POST   chat/                                | office shopper limited_key external | 403
POST   chat/ in {conversation}              | owner                               | 404, also limited_key external
GET    assistants/ lists back_office        | office limited_key                  | nothing, also external
GET    assistants/ lists storefront         | admin shopper external              | nothing, also limited_key
GET    assistants/back_office/abilities/    | office                              | 403
GET    conversations/ lists {conversation}  | owner                               | nothing, also external
GET    conversations/{conversation}/        | owner                               | 404, also limited_key external
PATCH  conversations/{conversation}/        | owner                               | 404, also limited_key external
DELETE conversations/{conversation}/        | owner                               | 404, also limited_key external
GET    conversations/{conversation}/export/ | owner                               | 404, also limited_key external
POST   conversations/{conversation}/stop/   | owner                               | 404, also limited_key external
POST   conversations/{conversation}/retry/  | owner                               | 404, also limited_key external
POST   conversations/{conversation}/person/ | owner                               | 404, also external
POST   turns/{turn}/rating/                 | owner                               | 404, also external
GET    turns/{turn}/steps/                  | owner                               | 404
GET    handovers/ lists {handover}          | manager                             | nothing
GET    handovers/{handover}/                | manager                             | 404
POST   handovers/{handover}/reply/          | manager                             | 404
POST   handovers/{handover}/back/           | manager                             | 404

GET    tools/ lists "run_sql"               | office                              | nothing, also limited_key
POST   tools/calculate/call/                | office limited_key                  | denied
POST   tools/run_sql/call/                  | office                              | denied, also limited_key
GET    verified-queries/ lists Regions      | office                              | nothing
GET    results/{result}/                    | owner                               | 404
POST   files/                               | office limited_key                  | 403
DELETE files/{upload}/                      | owner                               | 404
GET    calls/{export}/                      | owner                               | 404, also limited_key external
GET    calls/{export}/files/{file}/         | owner                               | 404, also limited_key
POST   calls/{export}/files/{file}/link/    | owner                               | 404, also limited_key

GET    approvals/count/                     | users limited_key external          |
GET    approvals/ lists {leave_call}        | owner                               | nothing, also limited_key external
GET    approvals/ lists {email_call}        | manager approver                    | nothing, also limited_key external
GET    approvals/ lists {merge_call}        | manager                             | nothing, also limited_key external
GET    calls/{email_call}/                  | owner manager approver              | 404, also limited_key external
GET    calls/{merge_call}/                  | owner manager                       | 404, also limited_key external
POST   calls/{leave_call}/approve/          | owner                               | 404, also limited_key external
POST   calls/{email_call}/approve/          | manager approver                    | 404, also limited_key external; owner 403
POST   calls/{merge_call}/approve/          | manager                             | 404, also limited_key external; owner 403
POST   calls/{email_call}/reject/           | owner manager approver              | 404, also limited_key external
POST   calls/{email_call}/strike/           | owner manager approver              | 404, also limited_key
POST   calls/{queued_call}/cancel/          | owner manager approver              | 404, also limited_key
GET    calls/{scheduled_call}/standing/     | owner manager                       | 404
POST   calls/{scheduled_call}/standing/     | manager                             | 404; owner 403

GET    workflows/ lists thank_top_customers | office                              | nothing
GET    workflows/ lists {workflow}          | owner                               | nothing
POST   workflows/                           | office                              | 400
DELETE workflows/{workflow}/                | owner                               | 404
POST   workflows/{workflow}/run/            | owner                               | 404
POST   workflows/thank_top_customers/run/   | office                              | 404
GET    runs/ lists {plan}                   | owner                               | nothing
GET    runs/{plan}/                         | owner                               | 404, also limited_key
POST   runs/{plan}/start/                   | owner                               | 404, also limited_key
POST   runs/{plan}/stop/                    | owner                               | 404, also limited_key
POST   runs/{stopped_run}/resume/           | owner                               | 404, also limited_key
GET    schedules/ lists {schedule}          | owner                               | nothing
POST   schedules/                           | office                              | 404
PATCH  schedules/{schedule}/                | owner                               | 404
DELETE schedules/{schedule}/                | owner                               | 404
POST   schedules/{schedule}/run/            | owner                               | 404
DELETE schedules/{schedule}/approvals/      | owner                               | 404

PUT    attachments/product_manual/          | permitted editor                    | 403
POST   bounces/                             | permitted                           | 403
GET    /metrics                             | permitted auditor                   | 403
GET    /api/schema/                         | users anonymous deactivated         | 403
GET    /api/docs/                           | users anonymous deactivated         | 403
"""

# Routes that are not in Django's URLconf. /mcp accepts only API keys.
OTHER_PROTOCOLS = """
ask    /ws/chat/                | office shopper limited_key external | error
watch  /ws/chat/ {conversation} | owner                               | error, also limited_key external
retry  /ws/chat/ {conversation} | owner                               | error, also limited_key external
stop   /ws/chat/ {conversation} | owner                               | error, also limited_key external
call   /mcp calculate           | key limited_key mcp_key             | 401, also external
call   /mcp current_time        | key mcp_key                         | 401, also external; limited_key denied
call   /mcp my_orders           | nobody                              | 401, also external; key limited_key mcp_key denied
"""

PAGES = """
GET,POST /                                                 | session_users     |
GET,POST /healthz                                          | everyone          |
GET      /translations.js                                  | everyone          |
GET,POST /files/{signed_link}/                             | everyone          |
GET      /files/{link_of_deactivated}/                     | nobody            | everyone 404
GET,POST /accounts/login/                                  | everyone          |
POST     /accounts/logout/                                 | everyone          |
POST     /accounts/language/                               | everyone          |
GET,POST /accounts/password/                               | session_users     |
GET,POST /accounts/password/{password_link}/               | everyone          |
GET      /accounts/password/{wrong_password_link}/         | nobody            | everyone 404
GET,POST /accounts/keys/                                   | session_users     |
POST     /accounts/keys/{apikey}/revoke/                      | sales_east        | 404
GET,POST /accounts/setup/{setup_link}/                     | nobody            | everyone 404
POST     /accounts/oidc/switched-off/                      | nobody            | everyone 404
GET,POST /accounts/oidc/switched-off/back/                 | nobody            | everyone 404

GET,POST /admin/                                           | staff             |
GET,POST /admin/login/                                     | everyone          |
POST     /admin/logout/                                    | everyone                            |
GET,POST /admin/password_change/                           | staff             |
GET      /admin/password_change/done/                      | staff             |
GET      /admin/jsi18n/                                    | staff             |
GET,POST /admin/search/?s=role lists /admin/auth/group/    | permitted auditor | nothing
GET      /admin/autocomplete/?app_label=accounts&model_name=apikey&field_name=user | permitted auditor | 403
GET,POST /admin/r/{user_type}/{finance}/                   | nobody            | 404
GET,POST /admin/auth/                                      | permitted auditor | 404
GET,POST /admin/no/such/page                               | nobody            | 404
GET,POST /admin/review/export/                             | permitted auditor | 403
GET,POST /admin/review/letters/                            | permitted auditor | 403
GET,POST /admin/review/letters/{outboxmessage}/                   | permitted auditor | 403
GET,POST /admin/auth/user/{finance}/password/              | administrators    | 403
GET,POST /admin/auth/user/import/                          | administrators    | 403
GET,POST /admin/chat/turn/{turn}/add_case/                 | permitted         | 403
GET,POST /admin/chat/turn/{turn}/add_verified_query/       | permitted steward | 403
GET,POST /admin/database/table/{table}/drafts/             | permitted steward | 403
GET,POST /admin/database/datasource/{datasource}/access/           | administrators    | 403
GET,POST /admin/database/datasource/{datasource}/view-as/          | administrators    | 403
GET,POST /admin/http/connection/{connection}/pick/         | administrators    | 403
GET,POST /admin/http/operation/{operation}/try/            | administrators    | 403
GET,POST /admin/templates_app/mailtemplate/preview/        | permitted editor  | 403
GET,POST /admin/templates_app/documenttemplate/preview/    | permitted editor  | 403
"""

# For each admin model: who may view, add, change and delete. Other staff get 403. Changing an audit
# entry means adding a review remark. The mail account is a singleton, so nobody may add one.
RECORDS = """
audit_app.auditentry                | permitted auditor | nobody           | permitted auditor | nobody
templates_app.attachment       | permitted editor  | permitted editor | permitted editor  | permitted editor
templates_app.layout           | permitted editor  | permitted editor | permitted editor  | permitted editor
templates_app.mailtemplate     | permitted editor  | permitted editor | permitted editor  | permitted editor
templates_app.documenttemplate | permitted editor  | permitted editor | permitted editor  | permitted editor
tools_app.tool                 | permitted auditor | nobody           | permitted         | nobody
tools_app.approvalrule         | permitted auditor | administrators   | administrators    | administrators
database.datasource                | permitted steward | administrators   | administrators    | administrators
database.table                 | permitted steward | nobody           | permitted steward | nobody
database.verifiedquery         | permitted steward | permitted steward | permitted steward | permitted steward
mail.outboxmessage                    | permitted auditor | nobody           | nobody            | nobody
mail.suppression               | permitted         | permitted        | permitted         | permitted
mail.account                   | permitted         | nobody           | administrators    | administrators
notices.channel                | permitted         | administrators   | administrators    | administrators
notices.notification                 | permitted         | nobody           | nobody            | nobody
http.connection                | permitted         | administrators   | administrators    | administrators
http.operation                 | permitted         | administrators   | administrators    | administrators
knowledge.manual               | permitted         | permitted        | permitted         | permitted
mcp.server                     | permitted         | administrators   | administrators    | administrators
mcp.remotetool                 | administrators    | nobody           | administrators    | administrators
accounts.issuer                | administrators    | administrators   | administrators    | administrators
accounts.externaluser              | permitted         | nobody           | administrators    | administrators
accounts.signinprovider        | administrators    | administrators   | administrators    | administrators
accounts.apikey                   | permitted         | nobody           | nobody            | administrators
auth.user                      | permitted auditor | administrators   | administrators    | administrators
auth.group                     | permitted auditor | administrators   | administrators    | administrators
llm.modelprovider                   | permitted         | administrators   | administrators    | administrators
llm.usage                      | permitted auditor | nobody           | nobody            | nobody
chat.assistant                 | permitted         | permitted        | permitted         | permitted
chat.turn                      | permitted steward | nobody           | nobody            | nobody
workflows.workflow             | permitted         | permitted        | permitted         | permitted
workflows.schedule             | permitted auditor | nobody           | nobody            | permitted
workflows.workflowrun                  | permitted auditor | nobody           | nobody            | nobody
evaluation.evaluationcase                | permitted         | permitted        | permitted         | permitted
evaluation.report              | permitted         | nobody           | nobody            | permitted
"""
# For these models, staff who are not administrators see only their own records.
PRIVATE_RECORDS = ["evaluation.evaluationcase", "evaluation.report"]

# Changelist actions. `delete_selected` follows the delete column of RECORDS.
ACTIONS = """
auth.user       | create_password_links | administrators
mail.outboxmessage     | resend_messages | permitted
evaluation.evaluationcase | run_evaluation | permitted
chat.turn       | dismiss_ratings | permitted steward
"""


def parse_cells(table):
    return [[cell.strip() for cell in line.split("|")] for line in table.splitlines() if line]


def expand_callers(names):
    callers = set()
    for name in names.split():
        callers |= {name} if name in CALLERS else expand_callers(CALLER_GROUPS[name])
    return callers


@dataclass
class MatrixRow:
    method: str
    request: str
    allowed: str
    others: str

    def __str__(self):
        return f"{self.method} {self.request}"

    @property
    def path(self):
        path = self.request.split()[0]
        return path if path.startswith("/") else f"/api/v1/{path}"

    def get_expected_outcomes(self, authenticated):
        """Return {caller: outcome}, where the outcome is "ok" or the type of rejection."""
        outcomes = dict.fromkeys(CALLERS, "401")
        for clause in filter(None, self.others.split("; ")):
            outcome, _, also = clause.partition(", also ")
            *names, outcome = outcome.split()
            if names:
                outcomes |= dict.fromkeys(expand_callers(" ".join(names)), outcome)
            else:
                outcomes |= dict.fromkeys(authenticated, outcome)
                outcomes |= dict.fromkeys(authenticated & {"limited_key", "external"}, "403")
                outcomes |= dict.fromkeys(expand_callers(also), outcome)
        return outcomes | dict.fromkeys(expand_callers(self.allowed), "ok")


def parse_rows(table):
    return [
        MatrixRow(method, request.split(None, 1)[1], allowed, others)
        for request, allowed, others in parse_cells(table)
        for method in request.split()[0].split(",")
    ]
