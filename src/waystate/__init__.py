"""Durable state machines and task graphs for AI agents. A name loads its layer on first use."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from waystate.agents.team.builder import Team as Team
    from waystate.agents.team.state import AgentRecord as AgentRecord
    from waystate.agents.team.state import MultiAgentState as MultiAgentState
    from waystate.agents.team.state import Recompile as Recompile
    from waystate.agents.workspace.builder import Workspace as Workspace
    from waystate.agents.workspace.state import Change as Change
    from waystate.agents.workspace.state import Item as Item
    from waystate.agents.workspace.state import Message as Message
    from waystate.agents.workspace.state import WorkspaceState as WorkspaceState
    from waystate.bag.state_bag import StateBag as StateBag
    from waystate.config import load as load
    from waystate.definition.actor import Actor as Actor
    from waystate.definition.builder import Transition as Transition
    from waystate.definition.builder import Workflow as Workflow
    from waystate.definition.codec import AsJson as AsJson
    from waystate.definition.compiled import Migration as Migration
    from waystate.definition.compiled import Rule as Rule
    from waystate.definition.policy import Limits as Limits
    from waystate.definition.policy import Retry as Retry
    from waystate.definition.tools.facts import ToolCall as ToolCall
    from waystate.definition.tools.rule import ToolRule as ToolRule
    from waystate.engine.async_runtime import AsyncRuntime as AsyncRuntime
    from waystate.engine.runtime import Runtime as Runtime
    from waystate.engine.step.async_step import AsyncStep as AsyncStep
    from waystate.engine.step.spawning import Handle as Handle
    from waystate.engine.step.step import Step as Step
    from waystate.engine.step.step import current_step as current_step
    from waystate.machine.answers import Answer as Answer
    from waystate.machine.answers import Explanation as Explanation
    from waystate.machine.answers import Migrated as Migrated
    from waystate.machine.answers import Permit as Permit
    from waystate.machine.entries import Entry as Entry
    from waystate.machine.run import Failure as Failure
    from waystate.machine.run import Offer as Offer
    from waystate.machine.run import Run as Run
    from waystate.machine.run import RunStatus as RunStatus
    from waystate.machine.run import Task as Task
    from waystate.machine.run import WaitingMessage as WaitingMessage
    from waystate.values.errors import CallFailed as CallFailed
    from waystate.values.errors import DefinitionError as DefinitionError
    from waystate.values.errors import Deny as Deny
    from waystate.values.errors import Refused as Refused
    from waystate.values.errors import StoreError as StoreError
    from waystate.values.errors import WaystateError as WaystateError
    from waystate.values.merge import Adds as Adds

_HOMES = {
    "Actor": "definition.actor",
    "Adds": "values.merge",
    "AgentRecord": "agents.team.state",
    "Answer": "machine.answers",
    "AsJson": "definition.codec",
    "AsyncRuntime": "engine.async_runtime",
    "AsyncStep": "engine.step.async_step",
    "CallFailed": "values.errors",
    "Change": "agents.workspace.state",
    "DefinitionError": "values.errors",
    "Deny": "values.errors",
    "Entry": "machine.entries",
    "Explanation": "machine.answers",
    "Failure": "machine.run",
    "Handle": "engine.step.spawning",
    "Item": "agents.workspace.state",
    "Limits": "definition.policy",
    "Message": "agents.workspace.state",
    "Migrated": "machine.answers",
    "Migration": "definition.compiled",
    "MultiAgentState": "agents.team.state",
    "Offer": "machine.run",
    "Permit": "machine.answers",
    "Recompile": "agents.team.state",
    "Refused": "values.errors",
    "Retry": "definition.policy",
    "Rule": "definition.compiled",
    "Run": "machine.run",
    "RunStatus": "machine.run",
    "Runtime": "engine.runtime",
    "StateBag": "bag.state_bag",
    "Step": "engine.step.step",
    "StoreError": "values.errors",
    "Task": "machine.run",
    "Team": "agents.team.builder",
    "ToolCall": "definition.tools.facts",
    "ToolRule": "definition.tools.rule",
    "Transition": "definition.builder",
    "WaitingMessage": "machine.run",
    "WaystateError": "values.errors",
    "Workflow": "definition.builder",
    "Workspace": "agents.workspace.builder",
    "WorkspaceState": "agents.workspace.state",
    "current_step": "engine.step.step",
    "load": "config",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'waystate' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"waystate.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return __all__
