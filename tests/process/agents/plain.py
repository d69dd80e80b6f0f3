"""An agent on plain HTTP, which starts quickly. It has one tool of its own, or those of an MCP server.

    plain.py [QUESTION]     with no question it reads one from standard input

MCP holds the server's command as JSON, or its URL. RETRIES is how often a failed request is sent again.
"""

import http.client
import json
import os
import subprocess
import sys
from urllib.parse import urlsplit


def post(url, body, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)
    connection.request("POST", parts.path, json.dumps(body), {"content-type": "application/json", **headers})
    reply = connection.getresponse()
    return reply.status, reply.read()


def ask(messages, tools):
    url = os.environ["ANTHROPIC_BASE_URL"] + os.environ.get("API_PATH", "/v1/messages")
    body = {"model": "scripted", "max_tokens": 100, "messages": messages, "tools": tools}
    for _ in range(1 + int(os.environ.get("RETRIES", "0"))):
        try:
            status, data = post(url, body, **{"x-api-key": os.environ.get("ANTHROPIC_API_KEY", "")})
        except OSError as error:
            status = type(error).__name__
        if status == 200:
            return json.loads(data)
    sys.exit(f"The model failed: {status}")


class Mcp:
    def __init__(self, given):
        self.url = given if given.startswith("http") else None
        if not self.url:
            # As MCP clients do: a cleaned environment, and a session of its own.
            pipe = subprocess.PIPE
            self.server = subprocess.Popen(
                json.loads(given), stdin=pipe, stdout=pipe, env={}, start_new_session=True
            )
        client = {"name": "plain", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def send(self, message):
        if self.url:
            return post(self.url, message, authorization="Bearer shop-pass")[1]
        self.server.stdin.write(json.dumps(message).encode() + b"\n")
        self.server.stdin.flush()
        return self.server.stdout.readline() if "id" in message else b""

    def request(self, method, **params):
        return json.loads(self.send({"jsonrpc": "2.0", "id": method, "method": method, "params": params}))

    def tools(self):
        listed = self.request("tools/list")["result"]["tools"]
        return [
            {"name": f"shop__{t['name']}", "description": t["description"], "input_schema": t["inputSchema"]}
            for t in listed
        ]

    def call(self, name, arguments):
        reply = self.request("tools/call", name=name.removeprefix("shop__"), arguments=arguments)
        if "error" in reply:
            return {"content": reply["error"]["message"], "is_error": True}
        text = "".join(block["text"] for block in reply["result"]["content"])
        return {"content": text, "is_error": reply["result"].get("isError", False)}


class Own:
    def tools(self):
        schema = {"type": "object", "properties": {"sku": {"type": "string"}}}
        return [{"name": "check_stock", "description": "Counts.", "input_schema": schema}]

    def call(self, name, arguments):
        return {"content": "4"}


def main():
    box = Mcp(os.environ["MCP"]) if "MCP" in os.environ else Own()
    tools = box.tools()
    messages = [{"role": "user", "content": sys.argv[1] if sys.argv[1:] else sys.stdin.read().strip()}]
    for _ in range(5):
        content = ask(messages, tools)["content"]
        if not (uses := [block for block in content if block["type"] == "tool_use"]):
            return print("".join(block.get("text", "") for block in content))
        results = [
            {"type": "tool_result", "tool_use_id": use["id"], **box.call(use["name"], use["input"])}
            for use in uses
        ]
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    sys.exit("Too many turns.")


if __name__ == "__main__":
    main()
