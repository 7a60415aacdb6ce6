"""The engine does the I/O: it loads runs, asks `machine.decide` what happens, commits that, and runs users' functions.

Beside the terms in `waystate.machine`, it uses these:

- A turn is one round of work on a family: take a command and the results that have arrived, decide, and commit once.
- An invocation is one call of a `Runtime` method on a run. The first one to drive a family is its lead.
- To drive a family is to take its lease and run its work, until every run in it waits or has ended.
- A holder is a runtime, by the name under which it holds leases.
- To hand back a family is to give up its running attempts and its lease in good order, which does not count as a crash.
- A lone step is the only attempt that is running in its family. It can run on the thread of a caller who would only
  wait.
- A bell is a one-time signal between threads. Code that may wait is a generator that yields one; see `waiting.py`.
"""
