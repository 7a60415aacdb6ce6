"""What one run of an agent keeps between its requests."""

from dataclasses import dataclass, field

from waystate.agents.adapters.options import Options
from waystate.agents.adapters.pydantic_ai.background import Background
from waystate.agents.adapters.pydantic_ai.digest import Digest
from waystate.agents.llm.meter import Meter


@dataclass
class Recording:
    """The adapter's state for one agent run. `meter` is set if `ask` started the run."""

    options: Options
    streams: bool
    digest: Digest
    meter: Meter | None = None
    emits: bool = True
    background: Background = field(init=False)

    def take_over(self, meter: Meter) -> None:
        """Emit and charge in place of the meter of `ask`, with its settings."""
        self.meter, self.emits = meter, meter.emit is not None
        self.streams = self.streams and self.emits
        if meter.prices is not None:
            self.options = Options(self.options.tools, meter.prices)
