"""A real MCP server for tests. `python mcp_shop.py LOG` serves it over stdio, noting in LOG what it does."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import uvicorn
from mcp import StdioServerParameters
from mcp.types import ToolAnnotations
from pydantic import BaseModel

VERSION_1 = version("mcp").startswith("1.")
if VERSION_1:
    from mcp.server.fastmcp import FastMCP as MCPServer
    from mcp.server.fastmcp import Image
else:
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Image


class Stock(BaseModel):
    sku: str
    left: int


def build(note):
    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(readOnlyHint=True))
    def check_stock(sku: str) -> Stock:
        """Says how many are left."""
        note("check_stock")
        if sku == "?":
            raise ValueError("no such product")
        return Stock(sku=sku, left=3)

    @server.tool()
    def search(query: str) -> list[str]:
        """Finds products."""
        note("search")
        return [f"{query} 1", f"{query} 2"]

    @server.tool(annotations=ToolAnnotations(destructiveHint=False))
    def create_ticket(title: str) -> str:
        """Opens a ticket."""
        note("create_ticket")
        return "T-1"

    @server.tool(annotations=ToolAnnotations(destructiveHint=True))
    def refund(order: str) -> int:
        """Pays money back."""
        note("refund")
        return 19

    @server.tool()
    def photo() -> Image:
        """Shows the product."""
        note("photo")
        return Image(data=b"\x89PNG", format="png")

    @server.resource("shop://hours")
    def hours() -> str:
        note("hours")
        return "9-5"

    @server.prompt()
    def greet(name: str) -> str:
        note("greet")
        return f"Greet {name}."

    return server


def stdio(log):
    return StdioServerParameters(command=sys.executable, args=[__file__, str(log)], env=dict(os.environ))


@contextmanager
def mortal(transport, log):
    """The way to a server in another process, which its tool `leave` ends. `transport` is stdio or an app."""
    arguments = [__file__, str(log), transport]
    if transport == "stdio":
        yield StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number, port = listener.fileno(), listener.getsockname()[1]
        process = subprocess.Popen([sys.executable, *arguments, str(number)], pass_fds=[number])
    with process:
        try:
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


@contextmanager
def http_server(make_app):
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(make_app(), log_level="critical", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    while thread.is_alive() and not server.started:
        time.sleep(0.01)
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


if __name__ == "__main__":

    def note(line):
        with Path(sys.argv[1]).open("a") as log:
            print(line, file=log)

    note("started")
    shop = build(note)
    if sys.argv[2:]:

        @shop.tool()
        async def leave(query: str) -> str:
            """Ends the server."""
            await asyncio.sleep(0.1)
            os._exit(1)

    if sys.argv[3:]:
        config = uvicorn.Config(getattr(shop, sys.argv[2])(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[3]))])
    else:
        shop.run()
