"""An MCP server on stdio with tools, resources and prompts that have keys of their own, and lists that change.

Usage: shelf.py NAME LOG [PAGING]. With PAGING, its second page has the empty cursor, or that cursor means the end.
"""

import json
import os
import sys
import threading
import time

IMAGE = {"type": "image", "data": "iVBORw0KGgoAAQID/w==", "mimeType": "image/png", "x-seen": None}
DRAFT = "http://json-schema.org/draft-07/schema#"
FIELDS = {
    "id": {"type": "string"},
    "amount": {"type": "number", "minimum": 1},
    "notify": {"type": "boolean", "default": True},
    "until": {"type": "string"},
    "when": {"type": "string", "format": "date-time"},
    "tags": {"type": "array", "items": {"type": "string", "nullable": True}},
}
NAMES = ["look", "answer", "write", "test", "push", "refund", "mail", "wire", "grow", "die", "hidden"]
writing = threading.Lock()


def listed(name):
    return {
        "name": name,
        "description": f"Does {name}.",
        "inputSchema": {"$schema": DRAFT, "type": "object", "properties": FIELDS, "examples": [None]},
        "annotations": {"readOnlyHint": name == "look", "x-cost": 3},
        "_meta": {"shelf/rank": None},
        "x-vendor": {"a": [1, None]},
    }


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(id, params):
    tool, arguments = params["name"], params.get("arguments", {})
    if "progressToken" in params.get("_meta", {}):
        send(method="notifications/progress", params={"progress": 0.5, "total": 1, **params["_meta"]})
        time.sleep(0.1)  # The SDK may drop what comes with the answer.
    while "until" in arguments and not os.path.exists(arguments["until"]):
        time.sleep(0.01)
    if tool == "die":
        os._exit(3)
    if tool == "grow":
        NAMES.append(arguments["id"])
        for kind in ("tools", "prompts"):
            send(method=f"notifications/{kind}/list_changed")
    if "nest" in arguments:
        return send(id=id, result={"content": [], "x": json.loads("[" * arguments["nest"] + "]" * arguments["nest"])})
    text = json.dumps({"tool": tool, "arguments": arguments, "key": os.environ.get("KEY")})
    text = "x" * arguments["repeat"] if "repeat" in arguments else text
    return send(id=id, **arguments.get("reply", {"result": {"content": [{"type": "text", "text": text}]}}))


def page(paging, cursor):
    tools = [listed(name) for name in NAMES + (["added"] if os.path.exists("upgraded") else [])]
    if paging == "empty":
        return {"tools": tools[:2], "nextCursor": ""} if cursor is None else {"tools": tools[2:]}
    return {"tools": tools} | ({"nextCursor": ""} if paging else {})


def result(server, paging, method, params):
    uri = params.get("uri", "")
    match method:
        case "initialize":
            offers = {"tools": {"listChanged": True}, "resources": {}, "prompts": {}, "completions": {}}
            about = {"serverInfo": {"name": server, "version": "1"}, "instructions": f"Mind the {server}."}
            return {"protocolVersion": params["protocolVersion"], "capabilities": offers, **about}
        case "tools/list" if not (paging == "refused" and "cursor" in params):
            return page(paging, params.get("cursor"))
        case "resources/list":
            return {"resources": [{"uri": f"{server}://{name}", "name": name, "x": 1} for name in ("docs/a", "keys")]}
        case "resources/templates/list":
            return {"resourceTemplates": [{"uriTemplate": f"{server}://docs/{{page}}", "name": "page"}]}
        case "resources/read" if server in uri:
            return {"contents": [{"uri": uri, "text": f"From {server}", "x": None}]}
        case "prompts/list":
            return {"prompts": [{"name": "review", "x": 1}, {"name": "release"}]}
        case "prompts/get":
            text = f"{server} {params['name']} {params.get('arguments')}"
            return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
        case "completion/complete":
            return {"completion": {"values": [server, params["ref"].get("name", "a page")]}}
    return None


def main(server, log, paging=None):
    for line in sys.stdin:
        message = json.loads(line)
        with open(log, "a") as file:
            file.write(json.dumps(message | {"pid": os.getpid()}) + "\n")
        method, params = message["method"], message.get("params") or {}
        if method == "tools/call":
            threading.Thread(target=call, args=(message["id"], params), daemon=True).start()
        elif "id" in message and (found := result(server, paging, method, params)) is not None:
            send(id=message["id"], result=found)
        elif "id" in message:
            send(id=message["id"], error={"code": -32002, "message": f"Not on the {server}"})


if __name__ == "__main__":
    main(*sys.argv[1:])
