from django.conf import settings


def build_absolute_url(path: str) -> str:
    return (settings.PUBLIC_URL or settings.LOCAL_URL) + path
