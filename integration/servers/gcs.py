"""GCS, as the fake-gcs-server emulator. It checks no credentials, and a restart empties it."""

import json
from urllib.parse import quote

from . import install
from .process import HOST, Process, Server, free_port, request


class GcsEmulator(Server):
    bucket = "records"

    def __init__(self, folder):
        self.port = free_port()
        command = [install.gcs_emulator(), "-backend=memory", "-scheme=http", "-log-level=error", f"-host={HOST}"]
        command += [f"-port={self.port}", f"-public-host={HOST}:{self.port}", f"-external-url={self.endpoint()}"]
        super().__init__(Process(command, log=folder / "gcs.log", probe=self._make_bucket))

    def _make_bucket(self):
        body = json.dumps({"name": self.bucket})
        request("POST", f"{self.endpoint()}/storage/v1/b?project=test", body, expect=(200, 409))

    def endpoint(self, port=None):
        return f"http://{HOST}:{port or self.port}"

    def url(self, key, port=None):
        return f"gs://{self.bucket}/{key}"

    def plain_urls(self, keys, port=None):
        """URLs from which any HTTP client can download the objects."""
        objects = f"{self.endpoint(port)}/download/storage/v1/b/{self.bucket}/o"
        return [f"{objects}/{quote(key, safe='')}?alt=media" for key in keys]

    def storage_options(self, port=None):
        return {"token": "anon", "endpoint_url": self.endpoint(port)}

    def environment(self, port=None):
        return {"STORAGE_EMULATOR_HOST": self.endpoint(port)}

    def put(self, key, data):
        url = f"{self.endpoint()}/upload/storage/v1/b/{self.bucket}/o?uploadType=media&name={quote(key, safe='')}"
        request("POST", url, data, {"Content-Type": "application/octet-stream"})

    def get(self, key):
        return request("GET", *self.plain_urls([key])).body

    def delete(self, key):
        request("DELETE", f"{self.endpoint()}/storage/v1/b/{self.bucket}/o/{quote(key, safe='')}", expect=(200, 204))

    def keys(self, folder):
        # The emulator sends everything in one page unless it is given maxResults.
        response = request("GET", f"{self.endpoint()}/storage/v1/b/{self.bucket}/o?prefix={quote(folder)}/")
        return [entry["name"] for entry in json.loads(response.body).get("items", [])]
