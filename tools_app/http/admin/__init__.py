from tools_app.http.admin import connections  # noqa: F401
