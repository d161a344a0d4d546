"""S3 credentials and endpoints: botocore finds the settings, and requests are signed here (Signature Version 4).

botocore has no public way to get a configured endpoint without making a client, or the expiry time of credentials, so
this uses `ConfiguredEndpointProvider` and `_expiry_time`. Tested with botocore 1.31 and 1.43.
"""

import functools
import hashlib
import hmac
import math
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from aiorecords.errors import AccessError, ArgumentError, Error
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.names.paths import printable
from aiorecords.storage.network.retry import TransientError
from aiorecords.storage.options import check_endpoint, is_region
from aiorecords.storage.stores.credentials import Credentials

EMPTY_SHA256 = hashlib.sha256().hexdigest()


@dataclass(frozen=True, slots=True, repr=False)
class S3Keys:
    key: str
    secret: str
    token: str | None = None


@dataclass(frozen=True, slots=True, repr=False)
class S3Access:
    keys: S3Keys | None
    region: str
    endpoint: str | None = None
    addressing_style: str = "auto"
    verify: bool | str = True
    scheme: str = "https"
    host_label: str = "s3"

    def address(self, bucket: str, region: str) -> tuple[str, str, str]:
        """The scheme, the host and the start of the path."""
        if self.endpoint:
            scheme, _, rest = self.endpoint.partition("://")
            host, slash, path = rest.partition("/")
            host = host.lower().removesuffix(":443" if scheme == "https" else ":80")
            is_virtual, path = self.addressing_style == "virtual", slash + path
        else:
            scheme, path = self.scheme, ""
            host = f"{self.host_label}.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
            # The certificate does not cover a bucket with dots in its name.
            is_virtual = self.addressing_style != "path" and re.fullmatch(r"[a-z0-9-]+", bucket) is not None
        return (scheme, f"{bucket}.{host}", path) if is_virtual else (scheme, host, f"{path}/{bucket}")


class S3Credentials(Credentials[S3Access]):
    def __init__(self, pool: ThreadPool, options: Mapping[str, Any]) -> None:
        super().__init__(pool)
        self._options = options
        self._session: Any = None

    def _fetch(self, *, force: bool) -> tuple[S3Access, float]:
        from botocore import exceptions, session

        # A new session reads files and asks providers again, so keys that were rotated are found.
        is_new = force or self._session is None
        try:
            current = session.Session(profile=self._options.get("profile")) if is_new else self._session
            keys, ttl_seconds = self._keys(current)
            access = self._access(current, keys)
        except Error:
            raise
        except Exception as error:
            is_known = isinstance(error, exceptions.BotoCoreError | exceptions.ClientError)
            cause = printable(str(error)).rstrip(".") if is_known else type(error).__name__
            is_network = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
        else:
            self._session = current
            return access, ttl_seconds
        if is_network or not is_new:
            cause = f"AWS credentials could not be refreshed: {cause}"
            raise TransientError(cause, budget_seconds=None if self._session else 5.0)
        raise AccessError(f"AWS credentials could not be loaded: {cause}.")

    def _keys(self, session: Any) -> tuple[S3Keys | None, float]:
        options = self._options
        if options.get("anon"):
            return None, math.inf
        if "key" in options:
            return S3Keys(options["key"], options["secret"], options.get("token")), math.inf
        credentials = session.get_credentials()
        if credentials is None:
            raise AccessError(
                "No AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or "
                "give 'key' and 'secret' in storage_options. For a public bucket pass storage_options={'anon': True}."
            )
        frozen = credentials.get_frozen_credentials()
        expiry = getattr(credentials, "_expiry_time", None)
        keys = S3Keys(frozen.access_key, frozen.secret_key, frozen.token)
        return keys, expiry.timestamp() - time.time() if expiry else math.inf

    def _access(self, session: Any, keys: S3Keys | None) -> S3Access:
        from botocore.configprovider import ConfiguredEndpointProvider

        options, setting = self._options, session.get_config_variable
        endpoint = options.get("endpoint_url")
        if endpoint is None and not setting("ignore_configured_endpoint_urls"):
            found = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide()
            endpoint = check_endpoint(found, "The S3 endpoint in the AWS settings") if found else None
        # botocore does not read AWS_REGION, but the AWS command line and the other SDKs do.
        region = options.get("region") or os.environ.get("AWS_REGION") or setting("region") or "us-east-1"
        if not is_region(region):
            raise ArgumentError("The region in the AWS settings is not a name such as 'eu-west-1'.")
        label = "s3-fips" if setting("use_fips_endpoint") else "s3"
        return S3Access(
            keys,
            region,
            endpoint,
            options.get("addressing_style") or (setting("s3") or {}).get("addressing_style", "auto"),
            options.get("verify", setting("ca_bundle") or True),
            "https" if options.get("use_ssl", True) else "http",
            label + (".dualstack" if setting("use_dualstack_endpoint") else ""),
        )


@functools.lru_cache(maxsize=16)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def sign(keys: S3Keys, region: str, method: str, path: str, query: str, headers: dict[str, str], now: float) -> None:
    """Add the signature to `headers`, which have lower-case names and hold the host and the payload's hash."""
    stamp = headers["x-amz-date"] = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    if keys.token:
        headers["x-amz-security-token"] = keys.token
    names = sorted(headers)
    lines = "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in names)
    signed, scope = ";".join(names), f"{stamp[:8]}/{region}/s3/aws4_request"
    request = "\n".join((method, path, query, lines, signed, headers["x-amz-content-sha256"]))
    text = f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    # Not hmac.digest, which releases the GIL even for a few bytes.
    signature = hmac.new(_signing_key(keys.secret, scope), text.encode(), "sha256").hexdigest()
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys.key}/{scope}, SignedHeaders={signed}, Signature={signature}"
    )
