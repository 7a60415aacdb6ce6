"""The JSON Schema of the YAML format. It is published for editors, and `shape.py` checks files against it."""

from waystate.config.failures import CLASSES
from waystate.values.strict import Json

FREE = "^x-"


def _record(required: str = "", /, **properties: Json) -> Json:
    """A map with fixed keys. A keyword of Python's is written with a trailing underscore."""
    return {
        "type": "object",
        "properties": {key.rstrip("_"): value for key, value in properties.items()},
        **({"required": required.split()} if required else {}),
        "patternProperties": {FREE: {}},
        "additionalProperties": False,
    }


def _kinds(**kinds: Json) -> Json:
    """One of several records, chosen by `kind`."""
    cases = [
        {
            "if": {"properties": {"kind": {"const": kind.rstrip("_")}}, "required": ["kind"]},
            "then": record | {"properties": {"kind": {}} | record["properties"]},
        }
        for kind, record in kinds.items()
    ]
    names = _one_of(*(kind.rstrip("_") for kind in kinds))
    return {"type": "object", "properties": {"kind": names}, "required": ["kind"], "allOf": cases}


def _either(test: Json, then: Json, otherwise: Json) -> Json:
    return {"if": test, "then": then, "else": otherwise}


def _named(values: Json) -> Json:
    return {"type": "object", "additionalProperties": values}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _one_of(*values: str) -> Json:
    return {"enum": list(values)}


def _count(least: int) -> Json:
    return {"type": "integer", "minimum": least, "maximum": 2**53}


def _ref(name: str) -> Json:
    return {"$ref": f"#/$defs/{name}"}


def _told(schema: Json, description: str) -> Json:
    return schema | {"description": description}


_TEXT, _FLAG, _OBJECT = {"type": "string"}, {"type": "boolean"}, {"type": "object"}
_NAME = {"type": "string", "minLength": 1}
_WORD = {"type": ["string", "number", "boolean"]}
_TEXTS, _GUARDS = _list(_TEXT), _list(_ref("guard"))
_NAMES = _NAME | {"type": ["string", "array"], "items": _NAME}
_TOOLS = _told(_NAMES, "Names or patterns of the tools on offer. Once a workflow lists any, the rest are refused.")
_PASSED = {
    "resources": _told(_list(_NAME), "Patterns of the URIs that the gateway passes on. Without any such list, all."),
    "prompts": _told(_list(_NAME), "Patterns of the prompts that the gateway passes on. Without any such list, all."),
}
_LINK_FILTER = _told(_one_of("all", "byGuards"), "byGuards hides the links whose guards fail.")
_INPUT = _told(_OBJECT, "A JSON Schema. Its defaults are applied, and a remote $ref is never fetched.")
_MAPPING = _told(_OBJECT, "Keys to values: a path, a literal, or one of set, add, subtract, multiply, divide, concat.")
_LISTED = {"title": _TEXT, "description": _TEXT, "tags": _TEXTS, "examples": {"type": "array"}, "inputSchema": _INPUT}
_WORK = {"executor": _ref("executor"), "reliability": _ref("reliability")}
_REPEATS = {
    "idempotencyKey": _told(
        {"type": ["boolean", "string"]}, "true, or a template of {workflowId}, {transition} and {correlationId}."
    ),
    "repeatable": _told(_FLAG, "Whether it may run again when it may already have taken effect."),
}
_EXPR = _record("expr", expr=_told(_NAME, "operand operator operand, such as $.context.score >= 80"))
_LIMIT = _count(0) | {"type": ["integer", "null"]}

_DEFINITIONS = {
    "connection": _kinds(
        mcp=_record(
            command=_NAME,
            args=_list(_WORD),
            env=_named(_WORD),
            workingDirectory=_NAME,
            url=_NAME,
            headers=_named(_WORD),
        ),
        cli=_record("command", command=_NAME, args=_list(_WORD), env=_named(_WORD), workingDirectory=_NAME),
        rest=_record("baseUrl", baseUrl=_NAME, headers=_named(_WORD)),
    ),
    "guard": _kinds(
        expr=_EXPR,
        jsonpath=_EXPR,
        cel=_record("expr", expr=_told(_NAME, "CEL on arguments, context and input, such as arguments.n in [1, 2]")),
        role=_record("role", role=_NAME),
        permission=_record("permission", permission=_NAME),
        all_of=_record("guards", guards=_GUARDS),
        any_of=_record("guards", guards=_GUARDS),
        not_=_record("guard", guard=_ref("guard")),
        evidence=_record(
            "requires", requires=_list(_either(_OBJECT, _record("kind", kind=_NAME, count=_count(0)), _NAME))
        ),
    ),
    "executor": _either({"required": ["capability"]}, _record("capability", capability=_NAME), _ref("ownExecutor")),
    "ownExecutor": _kinds(
        noop=_record(**_REPEATS),
        cli=_record(
            connection=_NAME,
            command=_NAME,
            args={"type": "array"},
            env=_named(_WORD),
            treatNonZeroAsFailure=_FLAG,
            **_REPEATS,
        ),
        mcp=_record("connection tool", connection=_NAME, tool=_NAME, map=_named(_TEXT), **_REPEATS),
        rest=_record(
            "connection",
            connection=_NAME,
            method=_NAME,
            path=_TEXT,
            query=_OBJECT,
            headers=_named(_WORD),
            body={},
            **_REPEATS,
        ),
        human=_record(queue=_NAME, **_REPEATS),
        workflow=_record("definitionId", definitionId=_NAME, input=_OBJECT, timeoutMs=_count(1), **_REPEATS),
    ),
    "reliability": _record(
        timeoutMs=_told(_count(1), "The time limit of each attempt."),
        retry=_record(
            maxAttempts=_told(_count(1), "The number of attempts, including the first."),
            backoff=_one_of("none", "fixed", "exponential"),
            initialDelayMs=_count(0),
            maxDelayMs=_count(0),
            retryOn=_list(_one_of(*CLASSES)),
        ),
        fallback=_record("executors", strategy=_one_of("first_success"), executors=_list(_ref("ownExecutor"))),
    ),
    "transition": _record(
        "target",
        target=_NAME,
        title=_TEXT,
        description=_TEXT,
        actor=_told(
            _one_of("agent", "human", "system", "deterministic"),
            "human: only a person. deterministic: taken automatically where all of a state's transitions are.",
        ),
        role=_told(_NAME, "Only a caller that holds this role. Unlike a guard, it counts in proofs."),
        inputSchema=_INPUT,
        guards=_GUARDS,
        output=_MAPPING,
        prefill=_MAPPING,
        branches=_list(_record("when target", when=_ref("guard"), target=_NAME)),
        evidence={},
        **_WORK,
    ),
    "state": _record(
        description=_TEXT,
        goal=_TEXT,
        guidance=_TEXT,
        terminal=_FLAG,
        tools=_TOOLS,
        **_PASSED,
        linkFilter=_LINK_FILTER,
        transitions=_named(_ref("transition")),
        onEnter=_told(_record(output=_MAPPING, **_WORK), "Runs on each entry. If it fails, the run does."),
    ),
    # A rule with `tools` is a tool rule with a typo, and is reported as one.
    "rule": _either(
        {"required": ["tool"]}, _ref("toolRule"), _either({"required": ["tools"]}, _ref("toolRule"), _ref("pathRule"))
    ),
    "pathRule": _told(
        _record("reach after", reach=_NAME, after=_NAMES, by=_one_of("human"), role=_NAME, since=_NAMES),
        "Proved before anything runs: every path to reach passes after.",
    ),
    "toolRule": _told(
        _record(
            "tool",
            tool=_told(_NAMES, "Names or patterns of the tools that the rule is about."),
            when=_told(_NAME, "CEL. The rule is only about the calls for which it is true."),
            after=_told(_NAMES, "The latest call of these tools must have succeeded. Conditions read it as `earlier`."),
            since=_told(_NAMES, "None of these tools may have run since the `after` call began."),
            same=_told(_NAMES, "Only calls with the same values of these arguments count."),
            at_most=_told(_count(0), "How many such calls are let through."),
            require=_told(_NAME, "CEL that must be true."),
            by=_told(_one_of("human"), "A person approves each call."),
            role=_told(_NAME, "A person with this role approves each call."),
            edit=_told(_NAMES, "The arguments that the approver may change."),
            failed=_told(_NAME, "CEL on result and error: which outcomes are failures without effect."),
            reason=_told(_NAME, "What the model is told when this rule refuses its call."),
        ),
        "Enforced on each call of a tool.",
    ),
    "workflow": _record(
        "initialState states",
        initialState=_NAME,
        states=_named(_ref("state")),
        version=_told(_TEXT, "Only a label: migrations go by revision."),
        revision=_told(_count(1), "Raise it, with a migration, when stored runs no longer fit."),
        aliases=_TEXTS,
        initialContext=_OBJECT,
        timeoutMs=_told(_count(0), "Counted from the start of the run."),
        onTimeout=_record(target=_NAME, executor=_ref("executor"), output=_MAPPING),
        maxChainDepth=_count(0),
        linkFilter=_LINK_FILTER,
        rules=_list(_ref("rule")),
        tools=_TOOLS,
        **_PASSED,
        limits=_record(
            steps=_LIMIT,
            tasks=_LIMIT,
            transitions=_LIMIT,
            cost=_LIMIT | {"type": ["number", "null"]},
            parallel=_count(1),
        ),
        internal=_told(_FLAG, "Only another workflow can start it."),
        migrations=_told(
            _named(_record(states=_named(_NAME), rename=_named(_NAME), set=_OBJECT)),
            "Each migration, under the revision that it migrates from.",
        ),
        **_LISTED,
    ),
}

SCHEMA: Json = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "title": "waystate workflows",
    **_record(
        **{"$schema": _TEXT},
        version=_TEXT,
        include=_told(_list(_NAME), "Files to merge in first, relative to this one."),
        connections=_named(_ref("connection")),
        mcpServers=_told(_OBJECT, "MCP connections, as a desktop client writes them."),
        capabilities=_named(_record(wraps=_NAME, guards=_GUARDS, **_WORK, **_LISTED)),
        workflows=_named(_ref("workflow")),
        proxy=_record(
            expose=_list(
                _either(
                    {"required": ["capability"]},
                    _record(
                        "capability", capability=_NAME, as_=_NAME, aliases=_TEXTS, guards=_GUARDS, **_WORK, **_LISTED
                    ),
                    _record("name", name=_NAME, aliases=_TEXTS, guards=_GUARDS, **_WORK, **_LISTED),
                )
            ),
            import_=_list(
                _record("connection", connection=_NAME, prefix=_TEXT, include=_TEXTS, exclude=_TEXTS, tags=_TEXTS)
            ),
        ),
        store=_record(kind=_one_of("memory", "file", "sqlite", "postgres"), path=_NAME),
        audit=_record(sink=_one_of("stdout", "memory", "none", "file"), path=_NAME),
        discovery=_record(include=_list(_one_of("proxy", "workflows", "connections")), enabled=_FLAG, index=_TEXT),
    ),
    "$defs": _DEFINITIONS,
}
