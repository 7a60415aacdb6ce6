"""The engine does the I/O: it loads runs, asks `machine.decide` what happens, commits that, and runs users' code.

Start at `turn.py`. The glossary in docs/architecture.md defines turn, lead, drive, holder and the other terms.
"""
