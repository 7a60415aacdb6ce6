"""Taking images and other content blocks out of a context, where a model would get them as a long text."""

from collections.abc import Sequence

from mcp.types import ContentBlock
from pydantic import TypeAdapter, ValidationError

from waystate.values.strict import Json

_BLOCK: TypeAdapter[ContentBlock] = TypeAdapter(ContentBlock)
_KINDS = ("text", "image", "audio", "resource", "resource_link")


def set_apart(context: Json, sent: Sequence[Json]) -> tuple[Json, list[Json]]:
    """Replace each content block in the context by its number, and return that context and the blocks to send.

    Blocks are looked for where an `output` mapping puts a tool's result, its content, or one block of that.
    """
    blocks = list(sent)

    def marked(value: Json) -> Json:
        if not is_block(value) or value["type"] == "text" or not (value in sent or _is_only_bulk(value)):
            return value
        if value not in blocks:
            blocks.append(value)
        return {"type": value["type"], "block": blocks.index(value) + 1}

    def within(value: Json) -> Json:
        if isinstance(value, dict) and isinstance(value.get("content"), list):
            return value | {"content": within(value["content"])}
        return [*map(marked, value)] if isinstance(value, list) else marked(value)

    return {key: within(value) for key, value in context.items()}, blocks


def _is_only_bulk(block: Json) -> bool:
    """Whether a block is safe to move out. A link, or a block with extra keys, may be the workflow's own data."""
    known = _BLOCK.dump_python(_BLOCK.validate_python(block, by_name=False), by_alias=True)
    return block["type"] != "resource_link" and all(key in known or block[key] is None for key in block)


def is_block(value: Json) -> bool:
    """Whether it is one of MCP's content blocks."""
    if not isinstance(value, dict) or value.get("type") not in _KINDS:
        return False
    try:
        _BLOCK.validate_python(value, by_name=False)
    except ValidationError:
        return False
    return True
