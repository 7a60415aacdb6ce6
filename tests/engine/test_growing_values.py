"""What is stored follows the change, also for texts and windows, and reads back as it was written."""

import json
from random import Random

import pytest
from pydantic import BaseModel

from tests.engine.flows import one_step
from tests.engine.ledger import soon
from tests.values.edits import edited_text, text
from waystate import Transition, Workflow

seeds = pytest.mark.parametrize("seed", range(3))


def operations(rt, id, key="patch"):
    return {op[0] for entry in rt.history(id) for op in entry.data.get(key, ())}


@pytest.mark.parametrize(
    ("first", "change"),
    [
        ("", lambda kept, line: kept + line),
        ("", lambda kept, line: (kept + line)[-10_000:]),
        ([], lambda kept, line: [{"text": line}, *kept][:50]),
        ([], lambda kept, line: [*kept, {"text": line}][-50:]),
    ],
    ids=["a text", "the end of a text", "newest first", "newest last"],
)
def test_no_entry_is_much_larger_than_the_line_that_was_added(plain, first, change):
    lines, expected = [f"{number:04}" * 50 for number in range(150)], first

    def turn(step):
        step.context["kept"] = change(step.context["kept"], lines[step.context["n"]])
        step.context["n"] += 1
        return "work" if step.context["n"] < len(lines) else "done"

    rt = plain(one_step(turn, to=["work", "done"]))
    rt.start("flow", {"n": 0, "kept": first}, id="run")
    for line in lines:
        expected = change(expected, line)
    assert rt.get("run").context["kept"] == expected
    assert max(len(json.dumps(entry.data)) for entry in rt.history("run")) < 500


class Notes(BaseModel):
    text: str = ""


@seeds
@pytest.mark.parametrize("model", [None, Notes])
def test_edited_texts_read_the_same_in_two_runtimes_that_take_turns(plain, seed, model):
    random, flow = Random(seed), Workflow("flow", context=model)
    texts, memories = [text(random, 600)], [""]
    flow.state("rest", to={"go": Transition("edit", guard=lambda step: read(step.context) == texts[-1])})

    def read(context):
        return context.text if model else context["text"]

    @flow.step(to="rest", memory=Notes)
    def edit(step):
        assert (read(step.context), step.memory.text) == (texts[-1], memories[-1])
        texts.append(edited_text(random, texts[-1]))
        memories.append(edited_text(random, memories[-1]))
        step.memory.text = memories[-1]
        (setattr if model else type(step.context).__setitem__)(step.context, "text", texts[-1])

    runtimes = [plain(flow), plain(flow)]
    runs = [runtimes[0].start(flow, {"text": texts[0]}, id="run")]
    runs += [random.choice(runtimes).submit("run", "go") for _ in range(40)]
    assert [run.error for run in runs] == [None] * 41
    assert [read(run.context) for run in runs] == texts
    assert [run.memory["edit"].text for run in runs[10:]] == memories[10:]
    reader = plain(flow)
    assert [read(reader.get("run", run.version).context) for run in runs] == texts
    assert read(reader.fork("run", runs[20].version).context) == texts[20]
    assert "text" in operations(reader, "run") & operations(reader, "run", "memory")


@seeds
def test_texts_that_are_edited_in_parallel_all_land(plain, seed):
    random, flow = Random(seed), Workflow("flow")
    expected = {key: text(random, 600) for key in "abcd"}
    randoms = {key: Random(f"{seed} {key}") for key in expected}

    @flow.task
    def edit(step, key: str, left: int):
        assert step.context["texts"][key] == expected[key]
        step.context["texts"][key] = expected[key] = edited_text(randoms[key], expected[key])
        step.context["log"].append(key)
        if left:
            step.spawn(edit, key, left - 1)

    rt = plain(one_step(lambda step: [step.spawn(edit, key, 19) for key in expected] and None, workflow=flow))
    run = rt.start(flow, {"texts": dict(expected), "log": []})
    assert (run.error, run.context["texts"], sorted(run.context["log"])) == (None, expected, sorted("abcd" * 20))
    assert plain().get(run.id).context == run.context
    assert "text" in operations(rt, run.id)


def test_two_tasks_that_extend_one_text_in_parallel_conflict(plain, ledger):
    flow = Workflow("flow")

    @flow.task
    def extend(step, ending: str):
        step.context["text"] += ending
        ledger.mark("read")
        ledger.reached("read", 2)
        soon(lambda: ending == "first" or rt.get(step.run_id).context["text"].endswith("first"))

    rt = plain(
        one_step(lambda step: [step.spawn(extend, each) for each in ("first", "second")] and None, workflow=flow)
    )
    run = rt.start(flow, {"text": "😀" * 300})
    assert (run.error.code, run.context["text"]) == ("WRITE_CONFLICT", "😀" * 300 + "first")
