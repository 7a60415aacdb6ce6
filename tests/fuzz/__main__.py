"""Fuzz each parser in turn: `python -m tests.fuzz [--seconds N] [TARGET ...]`. It needs atheris."""

import argparse
import logging
import os
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path


def fuzz(name, seconds, folder):
    """Never returns. It goes on after a fault, and keeps the first input for each line that raised."""
    import atheris

    with atheris.instrument_imports(
        include=["waystate", *["ruamel"] * (name == "yaml-text")], enable_loader_override=False
    ):
        from tests.fuzz.targets import TARGETS
        from waystate import WaystateError

    target, corpus, words, seen = TARGETS[name], folder / "corpus", folder / "words", set()
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_text(seed)
    words.write_text(
        "".join('"\\x' + word.encode().hex(" ").replace(" ", "\\x") + '"\n' for word in target.words.split())
    )

    def attempt(data):
        try:
            try:
                target.run(data)
            except WaystateError as error:
                str(error).encode()
        except Exception as error:
            place = type(error), *traceback.extract_tb(error.__traceback__)[-1][:2]
            if place not in seen:
                seen.add(place)
                (folder / f"fault-{len(seen)}").write_bytes(data)
                print(f"{name} fails on {data!r:.2000}\n{traceback.format_exc(-6)}", flush=True)

    logging.disable()
    options = [f"-max_total_time={seconds}", "-timeout=60", f"-artifact_prefix={folder}/fault-", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), *options, *[f"-dict={words}"] * bool(target.words)], attempt)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=180, help="for each target")
    parser.add_argument("--keep", type=Path, default=Path(".fuzz"), help="the folder for inputs and faults")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.here:
        fuzz(given.targets[0], given.seconds, given.keep)
    from tests.fuzz.targets import TARGETS

    if unknown := set(given.targets) - set(TARGETS):
        parser.error(f"There is no target {min(unknown)}. Choose from: {', '.join(TARGETS)}.")
    failed = False
    for name in given.targets or TARGETS:
        folder = given.keep / name
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob("fault-*"):
            old.unlink()
        with tempfile.TemporaryDirectory() as scratch:  # libFuzzer exits without cleaning up.
            command = [
                sys.executable,
                "-m",
                "tests.fuzz",
                name,
                "--here",
                f"--seconds={given.seconds}",
                f"--keep={folder}",
            ]
            ended = subprocess.run(
                command, stderr=subprocess.PIPE, text=True, errors="replace", env=os.environ | {"TMPDIR": scratch}
            )
        inputs, faults = re.search(r"executed_units: (\d+)", ended.stderr), list(folder.glob("fault-*"))
        if ended.returncode or not inputs:
            print(ended.stderr[-3000:])
        failed |= bool(faults or ended.returncode or not inputs)
        print(f"{name:12} {int(inputs[1]) if inputs else 0:>10,} inputs  {len(faults)} faults", *faults, flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
