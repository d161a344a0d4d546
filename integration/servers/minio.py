"""S3, as MinIO: it checks signatures, ranges, preconditions and multipart sizes."""

import contextlib
import ssl

import botocore.config
import botocore.session
import trustme

from . import install
from .process import HOST, Process, Server, free_port, request

KEY = "integration-key"
SECRET = "integration-secret"
REGION = "us-east-1"


def _issue_certificate(folder):
    """Put a certificate where MinIO looks for one, and return the path of its authority's."""
    folder.mkdir(parents=True, exist_ok=True)
    authority = trustme.CA()
    certificate = authority.issue_cert(HOST)
    certificate.cert_chain_pems[0].write_to_path(folder / "public.crt")
    certificate.private_key_pem.write_to_path(folder / "private.key")
    authority.cert_pem.write_to_path(folder / "authority.pem")
    return str(folder / "authority.pem")


class Minio(Server):
    bucket = "records"

    def __init__(self, folder, *, tls=False):
        self.port = free_port()
        self._authority = _issue_certificate(folder / "certs") if tls else None
        self.client = self._connect(self.port)
        command = [install.minio(), "server", "--quiet", "--address", f"{HOST}:{self.port}"]
        command += ["--certs-dir", folder / "certs", folder / "data"]
        environment = {
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_UPDATE": "off",
        }
        super().__init__(Process(command, log=folder / "minio.log", probe=self._probe, environment=environment))

    def _probe(self):
        context = ssl.create_default_context(cafile=self._authority) if self._authority else None
        request("GET", f"{self.endpoint()}/minio/health/cluster", context=context)
        with contextlib.suppress(self.client.exceptions.BucketAlreadyOwnedByYou):
            self.client.create_bucket(Bucket=self.bucket)

    def _connect(self, port):
        return botocore.session.Session().create_client(
            "s3",
            region_name=REGION,
            endpoint_url=self.endpoint(port),
            verify=self._authority,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=botocore.config.Config(signature_version="s3v4", proxies={}),
        )

    def endpoint(self, port=None):
        return f"{'https' if self._authority else 'http'}://{HOST}:{port or self.port}"

    def url(self, key, port=None):
        return f"s3://{self.bucket}/{key}"

    def plain_urls(self, keys, port=None):
        """URLs from which any HTTP client can download the objects."""
        client = self._connect(port)
        return [client.generate_presigned_url("get_object", {"Bucket": self.bucket, "Key": key}) for key in keys]

    def storage_options(self, port=None):
        trust = {"verify": self._authority} if self._authority else {}
        return {"key": KEY, "secret": SECRET, "endpoint_url": self.endpoint(port), **trust}

    def environment(self, port=None):
        return {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": self.endpoint(port)}

    def put(self, key, data):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.bucket, Key=key)

    def keys(self, folder):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=f"{folder}/")
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]
