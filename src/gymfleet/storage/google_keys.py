"""Google credentials that obstore cannot read by itself, such as those of workload identity federation."""

import json
import os
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

from gymfleet.storage.store import Unreachable

_GCLOUD_FILE = "~/.config/gcloud/application_default_credentials.json"
# obstore prefers these to the file.
_OTHER_KEYS = ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "GOOGLE_SERVICE_ACCOUNT_KEY")
_READ_BY_OBSTORE = ("service_account", "authorized_user")
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def token_provider() -> Callable[[], Any] | None:
    """The `credential_provider` of a GCSStore, if this process's credentials need one. Raises OSError."""
    path = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or os.path.expanduser(_GCLOUD_FILE)
    try:
        info = json.loads(Path(path).read_bytes())
        if info["type"] in _READ_BY_OBSTORE or any(map(os.environ.get, _OTHER_KEYS)):
            return None
    except (OSError, ValueError, LookupError, TypeError):
        return None  # obstore says what is wrong with the file, or does without one
    return _federated(path)


def _federated(path: str) -> Callable[[], Any]:
    import google.auth  # late, since few runs need it
    from google.auth.credentials import with_scopes_if_required
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.auth.transport.requests import Request
    from obstore.auth.google import GoogleCredentialProvider

    try:
        # Given scopes, this call would look the project up, which takes a right that buckets do not need.
        credentials, _ = google.auth.default()
    except (GoogleAuthError, ValueError, TypeError) as error:
        raise OSError(f"the credentials in {path} cannot be used: {error}") from None
    request = Request()
    request.session.hooks["response"].append(_raise_if_busy)
    scoped = with_scopes_if_required(credentials, [_SCOPE])  # type: ignore[no-untyped-call]
    provider = GoogleCredentialProvider(scoped, request=request)

    def token() -> Any:
        try:
            return provider()
        except TransportError as error:
            raise Unreachable(str(error)) from None

    return token


def _raise_if_busy(response: Any, **_: Any) -> None:
    """google-auth would report an outage of the token service as it does a refusal."""
    if response.status_code == HTTPStatus.TOO_MANY_REQUESTS or response.status_code >= 500:
        response.raise_for_status()
