"""Running a demo as its user does, and with a model that the test plays."""

import os
import subprocess
import sys
from contextlib import contextmanager

from waystate import Runtime

ENV = {name: value for name, value in os.environ.items() if not name.startswith("WAYSTATE_")}
ENV["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])


def shell(folder, *words, env=None):
    """The finished process, with both streams in `stdout`."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(words, cwd=folder, env=ENV | (env or {}), text=True, timeout=170, **streams)


def killed(folder, script):
    """Run a script in which `die()` is a real SIGKILL, and require that it was reached."""
    done = shell(folder, sys.executable, "-c", f"import os\ndef die(): os.kill(os.getpid(), 9)\n{script}")
    assert done.returncode == -9, done.stdout
    return done.stdout


def on_terminal(folder, *words, typed, cues=()):
    """The exit code and the screen of a command on a pty, where `typed` waits to be read.

    Each of `cues` is a text to wait for and a function to call then, which may give more to type.
    """
    import pty

    ours, theirs = pty.openpty()
    with subprocess.Popen(words, cwd=folder, env=ENV, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        screen, cues, seen = b"", list(cues), 0
        try:
            while chunk := os.read(ours, 4096):
                screen += chunk
                if cues and cues[0][0].encode() in screen[seen:]:
                    seen = len(screen)
                    os.write(ours, (cues.pop(0)[1]() or "").encode())
        except OSError:  # Linux's way to say that the other end has closed.
            pass
        finally:
            os.close(ours)
    return process.returncode, screen.decode().replace("\r\n", "\n")


@contextmanager
def only_run(store, workflows=()):
    with Runtime(store, workflows) as rt:
        (run,) = rt.list()
        yield run, rt.history(run.id)


def play_model(monkeypatch, reply):
    """Every model's name now means `reply(prompt, fields of the output)`. Returns the prompts as they come."""
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    prompts = []

    def respond(messages, info):
        prompts.append(messages[0].parts[-1].content)
        if not info.output_tools:
            return ModelResponse([TextPart(reply(prompts[-1], set()))])
        tool = info.output_tools[0]
        prompt, fields = messages[0].parts[-1].content, set(tool.parameters_json_schema["properties"])
        return ModelResponse([ToolCallPart(tool.name, reply(prompt, fields))])

    monkeypatch.setattr("waystate.agents.llm.call.infer_model", lambda name: FunctionModel(respond))
    return prompts
