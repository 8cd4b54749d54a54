"""The exceptions that the REST API converts to responses, and their base class."""


class ApplicationError(Exception):
    # If None, the REST API does not handle the exception: Django logs it and responds with 500.
    http_status: int | None = None
    retry_after: int | None = None  # The Retry-After header, in seconds.


class RequestRejectedError(ApplicationError):
    """A request cannot be performed. The message is user-facing."""

    http_status = 403


class NotFoundError(RequestRejectedError):
    http_status = 404


class ConflictError(RequestRejectedError):
    http_status = 409


class QuotaExceededError(RequestRejectedError):
    http_status = 429


class ServiceUnavailableError(RequestRejectedError):
    http_status = 503
    retry_after = 5
