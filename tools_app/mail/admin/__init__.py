from tools_app.mail.admin import accounts_and_templates, outbox  # noqa: F401
