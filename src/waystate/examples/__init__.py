"""The shipped demos. `waystate demo` lists them, and `waystate demo NAME --copy DIR` writes one out.

Each is a package with a docstring, a list `workflows`, and `main(argv, store)`, which returns an exit code.
"""
