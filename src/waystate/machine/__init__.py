"""The rules of what runs do, as pure functions. There is no store, clock or thread here. Start at `decide.py`.

These terms are used throughout the machine and the engine:

- A family is a top-level run, its root, with all its descendants. They are decided and committed together.
- A visit is one stay of a run in a state. A run's work is the step of that state, with all that it spawns and calls.
- A claim is a transition that was accepted and is not yet taken, since its action or a running attempt must end first.
  It is `run.move`.
- An interruption is a transition that cancels the state's work, such as a person's "stop" or a timer with a target.
- A notification is the action of a timer that has no target, and so stays in the state.
- A fragile attempt must end before anything interrupts it: an action, or work with `repeatable=False`.
- A step is parked when it is suspended until one of its calls can go on. It is then replayed.
- A run is halted if it failed during an interruption. Its descendants are then held: they start no work.
- A fatal error fails the run, whatever `retry`, `on_error` or `optional` say.
- To revive a failed run is to retry or resolve it. To fit a run is to migrate it to the loaded definition.
- A shape is a definition as it is stored, without its code.
"""
