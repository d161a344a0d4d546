"""Which Hugging Face Hub to ask and with which token, found where `huggingface_hub` looks for them."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiorecords.errors import AccessError, StorageError
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.names.paths import printable
from aiorecords.storage.options import check_hub_endpoint
from aiorecords.storage.stores.credentials import Credentials
from aiorecords.storage.stores.http import prepare_url

PUBLIC_ORIGINS = ("https://huggingface.co", "https://hf.co")
HOW_TO_LOG_IN = "set HF_TOKEN, run `hf auth login`, or pass storage_options={'hf': {'token': ...}}"


@dataclass(frozen=True, slots=True, repr=False)
class HubLogin:
    endpoint: str
    origins: frozenset[str]
    """The Hub's own. No other is sent `headers`."""
    headers: dict[str, str]
    source: str
    """Where the token was found, or "" if there is none."""

    def owns(self, origin: str) -> bool:
        return _without_default_port(origin) in self.origins


class HubCredentials(Credentials[HubLogin]):
    def __init__(self, pool: ThreadPool, options: Mapping[str, Any]) -> None:
        super().__init__(pool)
        self._options = options

    def _fetch(self, *, force: bool) -> tuple[HubLogin, float]:
        from fsspec.config import conf  # Its files and FSSPEC_HF_* variables apply to writing, so also here.

        for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
            if _is_on(variable):
                raise StorageError(
                    f"{variable} forbids requests to the Hub. Unset it, or read from cache_dir with offline=True."
                )
        options = {**conf.get("hf", {}), **self._options}
        endpoint = options.get("endpoint") or os.environ.get("HF_ENDPOINT") or PUBLIC_ORIGINS[0]
        origin, path, headers = prepare_url(check_hub_endpoint(endpoint, "HF_ENDPOINT"))
        token, source = _find_token(options.get("token"))
        if not re.fullmatch(r"[!-~]*", token):
            raise AccessError(f"The Hub's token in {source} holds a space or another character that no token has.")
        if token and not headers:
            headers = {"Authorization": f"Bearer {token}"}
        own = _without_default_port(origin)
        origins = PUBLIC_ORIGINS if own in PUBLIC_ORIGINS else (own, own.replace("http://", "https://"))
        return HubLogin(origin + path.rstrip("/"), frozenset(origins), headers, source if token else ""), 120.0


def _without_default_port(origin: str) -> str:
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")


def _find_token(given: object) -> tuple[str, str]:
    """The token or "", and where it is from."""
    if isinstance(given, str):
        return given.strip(), "storage_options"
    if given is False or (given is not True and _is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")):
        return "", ""
    token, source = _saved_token()
    if given is True and not token:
        raise AccessError(f"storage_options asks for the Hub's saved token, but there is none: {HOW_TO_LOG_IN}.")
    return token, source


def _saved_token() -> tuple[str, str]:
    environment = os.environ
    if environment.get("HF_OIDC_RESOURCE") and (token := _ask_official_client()):
        return token, "the exchange for HF_OIDC_RESOURCE"
    for variable in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        if token := environment.get(variable, "").strip():
            return token, variable
    home = environment.get("HF_HOME") or os.path.join(environment.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    path = Path(os.path.expandvars(os.path.expanduser(environment.get("HF_TOKEN_PATH") or f"{home}/token")))
    token = _read(path)
    # A login through the browser expires unless it is refreshed, and Colab keeps its secrets in a vault.
    if "refresh_token" in _read(path.with_name("stored_tokens")) if token else "google.colab" in sys.modules:
        token = _ask_official_client() or token
    return token, printable(str(path))


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise AccessError(
            f"The Hub's token in {printable(str(path))} could not be read: {error.strerror}. To do without one, pass "
            "storage_options={'hf': {'token': False}}."
        ) from None


def _ask_official_client() -> str | None:
    try:
        from huggingface_hub import get_token

        token: str | None = get_token()
        return token
    except ImportError:
        return None
    except Exception as error:  # Its message may quote a secret.
        cause = type(error).__name__
    raise AccessError(f"huggingface_hub could not get a token ({cause}). Run `hf auth whoami` to see why.")
