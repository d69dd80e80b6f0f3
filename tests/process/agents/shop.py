"""An MCP server on stdio, by hand so that it starts quickly. Its argument is a log of the methods."""

import json
import sys

SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}}
TOOLS = [
    {"name": "check_stock", "description": "Counts.", "annotations": {"readOnlyHint": True}},
    {"name": "order", "description": "Orders one.", "annotations": {"readOnlyHint": False}},
]


def answer(message):
    params = message.get("params") or {}
    if message["method"] == "initialize":
        server = {"name": "shop", "version": "1"}
        version = params["protocolVersion"]
        return {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": server}}
    if message["method"] == "tools/list":
        return {"result": {"tools": [{**tool, "inputSchema": SCHEMA} for tool in TOOLS]}}
    if message["method"] != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    if params["arguments"].get("sku") == "bad":
        return {"error": {"code": -32602, "message": "No such sku."}}
    return {
        "result": {"content": [{"type": "text", "text": "4" if params["name"] == "check_stock" else "ok"}]}
    }


if __name__ == "__main__":
    for line in sys.stdin:
        message = json.loads(line)
        with open(sys.argv[1], "a") as log:
            print(message["method"], file=log)
        if "id" in message:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer(message)}), flush=True)
