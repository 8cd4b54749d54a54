"""Settings for the django-unfold admin theme."""

from django.utils.translation import gettext_lazy as _

from agentplatform.settings.admin_navigation import SIDEBAR_NAVIGATION

UNFOLD = {
    "SITE_TITLE": _("Agent Platform"),
    "SITE_HEADER": _("Agent Platform"),
    "SHOW_LANGUAGES": True,
    "SITE_SYMBOL": "forum",
    "SITE_FAVICONS": [{"rel": "icon", "type": "image/svg+xml", "href": "/static/icon.svg"}],
    "STYLES": ["/static/admin/platform.css"],
    "DASHBOARD_CALLBACK": "agentplatform.monitoring.dashboard.build_dashboard_context",
    "SIDEBAR": {"navigation": SIDEBAR_NAVIGATION},
    "COLORS": {
        "primary": {
            str(weight): f"oklch({lightness}% {chroma} 262)"
            for weight, lightness, chroma in [
                (50, 97, 0.014),
                (100, 93, 0.032),
                (200, 88, 0.059),
                (300, 81, 0.105),
                (400, 71, 0.165),
                (500, 62, 0.2),
                (600, 54, 0.21),
                (700, 48, 0.2),
                (800, 42, 0.18),
                (900, 38, 0.14),
                (950, 28, 0.09),
            ]
        }
    },
}
