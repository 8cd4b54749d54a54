from templates_app.admin import attachments_and_layouts  # noqa: F401
