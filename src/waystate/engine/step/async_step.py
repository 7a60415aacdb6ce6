"""`AsyncStep` is `Step` itself. The stub file beside this one tells type checkers that its calls are awaited."""

from waystate.engine.step.step import Step

AsyncStep = Step
