"""A proxy for a chat model that records each request. Only the reply is stored, and a replay parses it again."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence, ensure_config
from langchain_core.runnables.config import merge_configs
from pydantic import SecretStr

from waystate.agents.adapters.langchain.calling import at_once, conversation_digest
from waystate.agents.adapters.langchain.failures import Unsupported, rebuilding_errors, storing_errors
from waystate.agents.adapters.langchain.meter import Meter, StreamingMeter
from waystate.agents.adapters.langchain.stored import decoded, encoded
from waystate.agents.adapters.model_calls import MODEL_CALL
from waystate.agents.adapters.options import Options
from waystate.agents.llm.charges import Prices
from waystate.engine.step.step import Step, current_step
from waystate.values.arguments import wrong

Model = TypeVar("Model", bound=Runnable[Any, Any])

# The methods that return another model, whose requests must be recorded too.
_DERIVING = {"bind", "bind_tools", "configurable_alternatives", "configurable_fields", "with_structured_output"}
_DERIVING |= {"with_alisteners", "with_config", "with_fallbacks", "with_listeners", "with_retry", "with_types"}
# The methods that return a chain, which must contain the proxy.
_CHAINING = {"as_tool", "assign", "map", "pick", "pipe"}
# The other ways to make a request. `Runnable` implements each of them with `invoke` or `ainvoke`.
_ASKING = {"batch", "batch_as_completed", "stream", "transform"}
_ASKING |= {f"a{name}" for name in _ASKING}
_UNRECORDED = {"generate", "agenerate", "generate_prompt", "agenerate_prompt", "astream_log"}
_UNRECORDED |= {"stream_events", "astream_events"}


def durable(model: Model, *, prices: Prices | None = None) -> Model:
    """Wrap a model so that its requests are recorded as calls of the running step.

    Use it for any model other than the agent's own: in a middleware, a tool or another node of the graph. Outside a
    step the model behaves as before.
    """
    if not isinstance(model, Runnable):
        raise wrong("durable's model", "a chat model, such as init_chat_model(name)", model)
    return recorded(model, Options(None, prices))


def recorded(model: Model, options: Options) -> Model:
    """The model behind a recording proxy. If it already has one, that proxy's prices are kept."""
    if isinstance(model, _Recorded):
        return cast(Model, model.priced(options))
    return cast(Model, _Recorded(model, lambda same: same, options))


class _Recorded:
    """A proxy for a model of any class. `derive` applies the methods called on the proxy, such as `bind_tools`."""

    def __init__(self, model: Any, derive: Callable[[Any], Any], options: Options) -> None:
        self._model, self._derive, self._options = model, derive, options

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The model's class, by which LangChain chooses how to ask for structured output and how to count tokens.

        A sequence reports `Runnable`, because a chain would flatten it and drop the proxy.
        """
        kind = type(self._derive(self._model))
        return Runnable if issubclass(kind, RunnableSequence) else kind

    def __or__(self, other: Any) -> Any:
        return RunnableSequence(cast(Any, self), other)

    def __ror__(self, other: Any) -> Any:
        return RunnableSequence(other, cast(Any, self))

    def __getattr__(self, name: str) -> Any:
        if name in _DERIVING:
            return lambda *args, **kwargs: self._then(lambda model: getattr(model, name)(*args, **kwargs))
        if name in _CHAINING:
            return partial(getattr(Runnable, name), self)
        if name in _ASKING or name in _UNRECORDED:
            return partial(self._ask_by, name)
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._derive(self._model), name)

    def _ask_by(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if current_step() is None:
            return getattr(self._derive(self._model), method)(*args, **kwargs)
        if method in _UNRECORDED:
            raise Unsupported(f"A model's {method}() cannot be recorded in a step. Use invoke(), batch() or stream().")
        return getattr(Runnable, method)(self, *args, **kwargs)

    def _then(self, change: Callable[[Any], Any]) -> "_Recorded":
        return _Recorded(self._model, lambda model: change(self._derive(model)), self._options)

    def priced(self, options: Options) -> "_Recorded":
        return _Recorded(self._model, self._derive, options if self._options.prices is None else self._options)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if (step := current_step()) is None:
            return self._derive(self._model).invoke(input, config, **kwargs)

        def ask(digest: str) -> Any:
            with storing_errors({}, _keys(self._model)):
                model, metered = self._metered(step, config)
                return encoded(model.invoke(input, metered, **kwargs))

        with rebuilding_errors():
            return decoded(at_once(step.call(ask, conversation_digest(input), name=MODEL_CALL)))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if (step := current_step()) is None:
            return await self._derive(self._model).ainvoke(input, config, **kwargs)

        async def ask(digest: str) -> Any:
            with storing_errors({}, _keys(self._model)):
                model, metered = self._metered(step, config)
                return encoded(await model.ainvoke(input, metered, **kwargs))

        with rebuilding_errors():
            return decoded(await step.call(ask, conversation_digest(input), name=MODEL_CALL))

    def _metered(self, step: Step, config: RunnableConfig | None) -> tuple[Any, RunnableConfig]:
        """The model and a config with a meter.

        The request streams, unless that would lose the token count or, with LangChain's fake model, the tool calls.
        """
        model = self._model
        # With a base URL of its own, ChatOpenAI does not ask for the count unless it is told to.
        if isinstance(model, BaseChatModel) and getattr(model, "stream_usage", True) is None:
            model = model.model_copy(update={"stream_usage": True})
        streams = getattr(model, "stream_usage", True) and not isinstance(model, GenericFakeChatModel)
        meter = (StreamingMeter if streams else Meter)(current_step() or step, self._options)
        return self._derive(model), merge_configs(_unmetered(ensure_config(config)), {"callbacks": [meter]})


def _unmetered(config: RunnableConfig) -> RunnableConfig:
    """The config without outer meters, so that a durable fallback model is not emitted and charged twice."""
    if isinstance(callbacks := config.get("callbacks") or [], list):
        return config | {"callbacks": [each for each in callbacks if not isinstance(each, Meter)]}
    others = callbacks.copy()
    for each in callbacks.handlers:
        if isinstance(each, Meter):
            others.remove_handler(each)
    return config | {"callbacks": others}


def _keys(model: Any) -> list[str]:
    """The API keys of a model, and of the models that it binds or falls back on."""
    keys = []
    for value in vars(model).values():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, SecretStr):
                keys.append(each.get_secret_value())
            elif isinstance(each, Runnable):
                keys += _keys(each)
    return keys
