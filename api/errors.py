"""How a request is refused, the same for agents and operators."""

from monitor.models import Key


class Refused(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail

    @property
    def headers(self) -> dict[str, str]:
        # Retry-After is short: OpenTelemetry's exporter drops a batch that it would have to hold for long.
        return {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(self.status, {})


def database_down() -> Refused:
    return Refused(503, "The database does not answer. Try again.")


def bearer_digest(authorization: str) -> str:
    """The hash under which the key in an Authorization header would be stored."""
    scheme, _, secret = authorization.strip().partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise Refused(401, "Send a key in the header `Authorization: Bearer KEY`.")
    return Key.hash(secret.strip())


def require_kind(found: str | None, needed: str) -> None:
    if found is None:
        raise Refused(401, "This key is unknown or has been revoked.")
    if found != needed:
        raise Refused(403, f"This route needs an {needed} key, and this is an {found} key.")
