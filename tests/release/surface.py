"""The public surface as text, one promise on each line. `python -m tests.release.surface` rewrites surface.txt.

Annotations are left out, because each Python spells them in its own way. shapes.py explains the lines about `--json`.
"""

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import get_args, get_overloads, is_typeddict
from unittest.mock import patch

import waystate
from waystate import cli
from waystate.cli.apps import demos
from waystate.console.app import _PAGES
from waystate.gateway.tools import Names, listing

PIN = Path(__file__).with_name("surface.txt")
SOURCE = Path(waystate.__file__).parent
MODULES = (
    *("waystate", "waystate.llm", "waystate.otel", "waystate.testing", "waystate.console"),
    *("waystate.pydantic_ai", "waystate.langchain", "waystate.openai_agents"),
)

# Users build these, and may build errors. The other classes are only handed to them.
BUILT = {
    *("AsyncRuntime", "Clock", "Console", "Limits", "Migration", "Retry", "Rule", "Runtime", "StateBag", "Team"),
    *("Transition", "Workflow", "Workspace", "WaystateError", "ModelError", "ModelUnavailable"),
    *("CallFailed", "ToolRule", "WaystateDurability", "WaystateMiddleware"),
}
# Private, but pydantic stores no field whose name starts with an underscore, and a named tuple can have none.
BOOKKEEPING = {"ledger", "dependents", "past", "time", "model_config"}
VARIABLES = {"IDEMPOTENCY_KEY", "NO_COLOR", "TEMPORAL_API_KEY", "WAYSTATE_APP", "WAYSTATE_STORE", "XDG_STATE_HOME"}
NOT_CODES = {"FIRST_COMPLETED", "LOCKING_R", "O_BINARY", "SQL_ASCII"}


def exported():
    modules = {name: import_module(name) for name in MODULES}
    return {f"{home}.{name}": getattr(each, name) for home, each in modules.items() for name in sorted(each.__all__)}


def members(cls):
    """The public attributes that waystate's own classes give it. An adapter's are hooks for its framework alone."""
    found = set()
    for base in cls.__mro__:
        if base.__module__.startswith("waystate") and ".adapters." not in base.__module__:
            found |= {*vars(base), *inspect.get_annotations(base)}
            with suppress(KeyError, OSError):  # It has no __init__, or a generated one.
                tree = ast.parse(textwrap.dedent(inspect.getsource(vars(base)["__init__"])))
                assigned = (node for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Store))
                own = (node for node in assigned if isinstance(node, ast.Attribute))
                found |= {node.attr for node in own if ast.unparse(node.value) == "self"}
    return sorted(name for name in found - BOOKKEEPING if not name.startswith("_"))


class Spelled(str):
    __repr__ = str.__str__


def signature(function):
    parameters = []
    for each in inspect.signature(function).parameters.values():
        options = get_args(each.annotation)
        if each.kind is each.VAR_KEYWORD and options and is_typeddict(options[0]):
            keys = options[0].__annotations__
            parameters += [inspect.Parameter(key, each.KEYWORD_ONLY, default=Spelled("...")) for key in keys]
        elif each.name != "self":
            default = each.default
            if default is not each.empty and inspect.isclass(default):
                default = Spelled(default.__name__)
            parameters.append(each.replace(annotation=each.empty, default=default))
    return f"{inspect.Signature(parameters)}{' async' * inspect.iscoroutinefunction(function)}"


def names():
    for name, value in exported().items():
        if not inspect.isclass(value):
            yield name + (signature(value) if inspect.isfunction(value) else "")  # The others are aliases of types.
            continue
        bases = [base.__name__ for base in value.__mro__[1:] if base in exported().values()]
        yield name + (signature(value) if value.__name__ in BUILT else "") + "".join(f" < {base}" for base in bases)
        for member in members(value):
            found = getattr(value, member, None)
            is_method = inspect.isfunction(found) or inspect.ismethod(found)
            yield f"{name}.{member}{signature(found) if is_method else ''}"


def annotations(value):
    """Every annotation that a user meets in an exported class or function."""
    found = [value]
    if inspect.isclass(value):
        found = [inspect.getattr_static(value, name, None) for name in members(value)]
        found = [getattr(each, "fget", None) or getattr(each, "func", each) for each in found]
        yield from (hint for name, hint in inspect.get_annotations(value).items() if name in members(value))
    for function in filter(inspect.isfunction, found):
        yield from (inspect.get_annotations(each).get("return") for each in [function, *get_overloads(function)])


def commands():
    yield from (f"waystate {flag}" for flag in sorted(set(re.findall(r"(?<![\w-])--?[a-z]+", cli._OPTIONS))))
    for name in cli._MODULES:
        with patch("waystate.cli.parser._Command.main", autospec=True, return_value=0) as parse:
            cli.main([name])
        own = [each for each in parse.call_args.args[0].params if not each.name.startswith("_")]
        arguments = [each for each in own if each.param_type_name == "argument"]
        yield " ".join(
            ["waystate", name, *(each.metavar if each.required else f"[{each.metavar}]" for each in arguments)]
        )
        for each in own:
            if each not in arguments:
                value = "" if each.is_flag else " VALUE" + "..." * each.multiple
                default = "" if each.default is None or each.is_flag else f" = {each.default}"
                yield from (f"waystate {name} {flag}{value}{default}" for flag in (*each.opts, *each.secondary_opts))
    yield from (f"waystate demo {name}" for name in demos())


def tools():
    for tool in listing(Names(underscores=False)):
        schema = tool["inputSchema"]
        optional = {name: "?" * (name not in schema.get("required", ())) for name in schema["properties"]}
        parameters = (f"{name}{optional[name]}: {each['type']}" for name, each in schema["properties"].items())
        yield f"{tool['name']}({', '.join(parameters)})"


def routes():
    paths = texts(SOURCE / "gateway/server.py", SOURCE / "gateway/transparent/conversations.py")
    yield from (f"gateway {path}{'RUN' * path.endswith('/')}" for path in paths if re.fullmatch(r"/\w+/?", path))
    pages = re.findall(r'== \("(\w+)", "(\w+)"\)', (SOURCE / "console/app.py").read_text("utf-8"))
    yield from (f"console {method} /{page}" for method, page in (*_PAGES, *pages))


def nodes(*files):
    return (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8"))))


def texts(*files):
    return sorted({node.value for node in nodes(*files) if isinstance(node, ast.Constant) and type(node.value) is str})


def product():
    return [file for file in SOURCE.rglob("*.py") if "examples" not in file.relative_to(SOURCE).parts]


def codes(*files):
    """Each TEXT_LIKE_THIS in the source, and each single WORD that is given to an error or named `code`."""
    files = files or product()
    found = {text for text in texts(*files) if re.fullmatch("[A-Z]+(_[A-Z]+)+", text)}
    for node in nodes(*files):
        match node:
            case ast.Call(func, given) if re.search("(?i)error|refus|objection|misuse|reason|fatal", ast.unparse(func)):
                pass
            case ast.Dict(keys, values):
                given = [each for key, each in zip(keys, values, strict=True) if getattr(key, "value", "") == "code"]
            case ast.arguments(args=[*_, ast.arg("code")], defaults=given):
                pass
            case _:
                continue
        words = (each.value for each in given if isinstance(each, ast.Constant))
        found |= {word for word in words if re.fullmatch("[A-Z]{3,}", str(word))}
    return sorted(found - VARIABLES - NOT_CODES)


def json_shapes():
    """In a process of their own, since the commands import apps and handle signals."""
    command = [sys.executable, "-m", "tests.release.shapes"]
    done = subprocess.run(command, cwd=PIN.parents[2], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def sections():
    return {
        "Names": [*names()],
        "Commands": [*commands()],
        "Environment variables": [text for text in texts(*product()) if text in VARIABLES],
        "MCP tools": [*tools()],
        "Routes": [*routes()],
        "Error codes": codes(),
        "JSON output": json_shapes(),
    }


def text():
    return "\n".join(f"# {title}\n" + "".join(f"{line}\n" for line in lines) for title, lines in sections().items())


if __name__ == "__main__":
    PIN.write_text(text(), "utf-8")
