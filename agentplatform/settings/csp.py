"""Content Security Policy. Markup injected into a page can run no script and fetch no URL."""

from django.utils.csp import CSP

SECURE_CSP: dict[str, list[str]] = {
    "default-src": [CSP.NONE],
    "script-src": [CSP.SELF],
    # Email previews use inline styles, and their sandboxed frames inherit the page's policy.
    "style-src": [CSP.SELF, CSP.UNSAFE_INLINE],
    "img-src": [CSP.SELF, "data:"],
    "font-src": [CSP.SELF],
    "connect-src": [CSP.SELF],
    "form-action": [CSP.SELF],
    "base-uri": [CSP.NONE],
    "frame-ancestors": [CSP.NONE],
}

# Browsers apply form-action to redirects too, and single sign-on redirects to the provider.
SIGN_IN_CSP = {name: sources for name, sources in SECURE_CSP.items() if name != "form-action"}

# Overrides by path prefix. The `select_csp_by_path` middleware applies the first match.
CSP_BY_PATH = {
    "/accounts/": SIGN_IN_CSP,
    "/admin/login/": SIGN_IN_CSP,
    "/admin/": {
        **SECURE_CSP,
        # Unfold's Alpine.js compiles its attributes with Function().
        "script-src": [CSP.SELF, CSP.UNSAFE_EVAL],
        # The template editor previews images that staff link from their own servers.
        "img-src": [CSP.SELF, "data:", "https:"],
        # Some browsers display the PDF preview as an embedded object.
        "object-src": [CSP.SELF],
    },
}
