from tools_app.database.admin import sources  # noqa: F401
