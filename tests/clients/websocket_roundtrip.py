"""Runs a WebSocket server at the first address, and connects through the sidecar at the second."""

import asyncio
import sys

from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import InvalidStatus


async def handle_echo(socket):
    await socket.send("hello")
    async for message in socket:
        await socket.send(message)


async def main(upstream_address, sidecar_address):
    host, port = upstream_address.split(":")
    async with serve(handle_echo, host, int(port), max_size=None):
        async with connect(f"ws://{sidecar_address}/", max_size=None, proxy=None) as socket:
            assert await socket.recv() == "hello"
            for message in ("héllo", bytes(range(256)) * 20_000):
                await socket.send(message)
                assert await socket.recv() == message
            await (await socket.ping())
            try:
                await connect(f"ws://{sidecar_address}/", proxy=None)
                raise AssertionError("an open WebSocket did not hold its concurrency permit")
            except InvalidStatus as rejection:
                assert rejection.response.status_code == 429
            await socket.close(4000, "done")
            assert socket.close_code == 4000
    print("all assertions passed")


asyncio.run(main(*sys.argv[1:]))
