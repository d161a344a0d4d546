"""Headers that authorize a request to GCS. gcsfs finds the credentials, and google-auth refreshes them.

`gcsfs.credentials.GoogleCredentials` is not in gcsfs's documented API. Tested with gcsfs 2025.2 and 2026.12.
"""

import math
import os
import time
from collections.abc import Mapping
from datetime import UTC
from logging import getLogger
from typing import Any

from aiorecords.errors import AccessError, Error
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.names.paths import printable
from aiorecords.storage.network.retry import TransientError
from aiorecords.storage.options import GCS_TOKEN_METHODS
from aiorecords.storage.stores.credentials import Credentials

_REFRESH_TIMEOUT_SECONDS = 10

log = getLogger("aiorecords.storage")


class GcsCredentials(Credentials[dict[str, str]]):
    def __init__(self, pool: ThreadPool, options: Mapping[str, Any], *, is_emulator: bool) -> None:
        super().__init__(pool)
        self._token = "anon" if options.get("anon") else options.get("token")
        if self._token is None and is_emulator and not os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            self._token = "anon"
        self._project = options.get("project")
        self._credentials: Any = None
        self.default_project: str | None = None

    def _fetch(self, *, force: bool) -> tuple[dict[str, str], float]:
        token = self._token
        if token == "anon":
            return {}, math.inf
        if isinstance(token, str) and token not in GCS_TOKEN_METHODS and not os.path.exists(os.path.expanduser(token)):
            if token.endswith(".json") or token.startswith(("/", "~", ".")):
                raise AccessError(f"The GCS key file {printable(token)} does not exist.")
            if token.startswith("{"):
                raise AccessError("The GCS token is JSON text. Pass the parsed dict, or the path of the key file.")
            # Not through gcsfs, which would first send it to Google to learn when it expires.
            return {"Authorization": f"Bearer {token}"}, math.inf

        from google.auth import exceptions

        try:
            return self._authorize(force=force)
        except Error:
            raise
        except Exception as error:
            # Only google-auth's own first argument is safe to show. Other errors may quote the key.
            is_safe = isinstance(error, exceptions.GoogleAuthError) and error.args and isinstance(error.args[0], str)
            cause = printable(error.args[0][:300]).rstrip(".") if is_safe else type(error).__name__
            is_transient = any(
                isinstance(link, exceptions.TransportError) or getattr(link, "retryable", False)
                for link in (error, error.__cause__)
            )
        if is_transient:
            raise TransientError(
                f"no GCS token could be obtained: {cause}", budget_seconds=None if self._value else 5.0
            )
        raise AccessError(
            f"Google credentials could not be loaded or refreshed: {cause}. Check 'token' in storage_options, "
            "GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`."
        )

    def _authorize(self, *, force: bool) -> tuple[dict[str, str], float]:
        from google.auth.transport.requests import Request

        credentials = self._credentials = self._credentials or self._find()
        if credentials is None:
            return {}, math.inf
        if force or not credentials.valid:
            request = Request()
            with request.session:
                credentials.refresh(
                    lambda *args, **kwargs: request(*args, **{**kwargs, "timeout": _REFRESH_TIMEOUT_SECONDS})
                )
        headers: dict[str, str] = {}
        credentials.apply(headers)
        expiry = credentials.expiry
        return headers, expiry.replace(tzinfo=UTC).timestamp() - time.time() if expiry else math.inf

    def _find(self) -> Any:
        token = self._token
        if hasattr(token, "refresh"):
            return token

        from gcsfs.credentials import GoogleCredentials
        from google.auth.exceptions import DefaultCredentialsError

        try:
            if token == "cache":
                found = GoogleCredentials(self._project or "", "full_control", token)
            else:
                # Never None: gcsfs would then turn any mistake in the credentials into anonymous access.
                method = os.path.expanduser(token) if isinstance(token, str) else token or "google_default"
                found = GoogleCredentials(None, "read_write", method)
        except DefaultCredentialsError:
            if token is not None or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
                raise
            log.warning(
                "No Google credentials were found, so GCS is used anonymously. To skip the search and this message, "
                "pass storage_options={'token': 'anon'}."
            )
            self._token = "anon"
            return None
        self.default_project = found.project or getattr(found.credentials, "project_id", None)
        return found.credentials
