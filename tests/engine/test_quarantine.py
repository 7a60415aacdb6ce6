"""One run that kills its worker is found among all that died with it."""

import signal
import sys
from collections import Counter

import pytest

from tests.engine.flows import kinds
from tests.engine.programs import WORKFLOWS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def most_at_once(lines):
    inside, most = Counter(), 0
    for word, pid in map(str.split, lines):
        inside[pid] += {"in": 1, "out": -1}.get(word, 0)
        most = max(most, inside[pid])
    return most


def test_it_alone_fails_and_the_forty_others_do_not_run_one_at_a_time(plain, process, ledger):
    rt = plain(*WORKFLOWS)
    for number in range(41):
        rt.start("assassin" if number == 25 else "onlooker", {"onlookers": 40}, wait=False)
    crashes = 0
    while (code := process("catch_up", plain.store).wait(60)) != 0:
        crashes += 1
        assert (code, crashes <= 5) == (-signal.SIGKILL, True)
    (assassin,), onlookers = rt.list("assassin"), rt.list("onlooker")
    assert (assassin.error.code, len(kinds(rt, assassin, "interrupted"))) == ("CRASH_LOOP", crashes)
    assert [run.status for run in onlookers] == ["completed"] * 40
    alone = [entry for run in onlookers for entry in kinds(rt, run, "began")[2:] if "shared" not in entry.data]
    assert len(alone) <= 3
    assert most_at_once(ledger.lines) >= 5
