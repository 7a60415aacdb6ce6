"""Translating between the 2025 and 2026 versions of MCP, so that a client of one can use a server of the other."""

from mcp.types import SERVER_INFO_META_KEY

from waystate.gateway.transparent.wording import text_block
from waystate.values.strict import Json, dumps

_RESERVED = "io.modelcontextprotocol/"
_OF_ONE_HOP = ("resultType", "ttlMs", "cacheScope", "_meta")
_CACHEABLE = ("tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read")


def for_upstream(params: Json, **changes: Json) -> Json:
    """A client's params, without what only concerns its own exchange with the gateway."""
    meta = params.get("_meta") or {}
    meta = {key: value for key, value in meta.items() if key != "progressToken" and not key.startswith(_RESERVED)}
    own = ("_meta", "inputResponses", "requestState", "task")
    return {key: value for key, value in params.items() if key not in own} | changes | ({"_meta": meta} if meta else {})


def for_client(method: str, result: Json, server: Json) -> Json:
    """A result in the client's protocol. `server` is the gateway's name for a client of 2026, and otherwise None."""
    meta = {key: value for key, value in (result.get("_meta") or {}).items() if key != SERVER_INFO_META_KEY}
    kept = {key: value for key, value in result.items() if key not in _OF_ONE_HOP}
    if server is None:
        return _for_2025(kept) | ({"_meta": meta} if meta else {})
    kept |= {"resultType": result.get("resultType", "complete"), "_meta": meta | {SERVER_INFO_META_KEY: server}}
    # What is legal depends on the run, so nothing may be answered from a cache.
    return kept | ({"ttlMs": 0, "cacheScope": "private"} if method in _CACHEABLE else {})


def _for_2025(result: Json) -> Json:
    """Remove structured content and output schemas that are not objects, which a 2025 client would refuse."""
    if "tools" in result:
        result["tools"] = [
            tool if (tool.get("outputSchema") or {}).get("type") == "object" else _without(tool, "outputSchema")
            for tool in result["tools"]
        ]
    if not isinstance(value := result.get("structuredContent", {}), dict):
        result = _without(result, "structuredContent")
        if value is not None and all(block["type"] != "text" for block in result["content"]):
            result["content"] = [*result["content"], text_block(dumps(value))]
    return result


def _without(value: Json, key: str) -> Json:
    return {name: each for name, each in value.items() if name != key}
