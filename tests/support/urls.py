from django.urls import get_resolver


def iter_url_patterns(patterns=None, prefix=""):
    """Yield (route, view) for every URL pattern, including nested URLconfs."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(pattern.pattern).removeprefix("^")
        if hasattr(pattern, "url_patterns"):
            yield from iter_url_patterns(pattern.url_patterns, route)
        else:
            yield route, pattern.callback
