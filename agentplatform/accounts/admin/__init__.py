from agentplatform.accounts.admin import issuers, oidc_providers, users  # noqa: F401
