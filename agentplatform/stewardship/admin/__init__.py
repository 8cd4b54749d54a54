from agentplatform.stewardship.admin import descriptions, verified_queries  # noqa: F401
