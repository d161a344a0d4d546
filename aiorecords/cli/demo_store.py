"""A loopback object store for the demo: a folder behind HTTP, with the latency of cloud storage."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web


@contextlib.asynccontextmanager
async def serve(folder: Path, first_byte_seconds: float) -> AsyncIterator[str]:
    """Serve the files that are in `folder` now, and yield their base URL."""
    files = {path.name: path for path in folder.iterdir()}

    async def handle(request: web.Request) -> web.StreamResponse:
        await asyncio.sleep(first_byte_seconds)
        path = files.get(request.match_info["name"])
        return web.FileResponse(path) if path else web.Response(status=404)

    app = web.Application()
    app.router.add_get("/{name}", handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
