"""One real SQLite store in memory, and each process's unreliable connection to it."""

from functools import partial

from waystate import StoreError
from waystate.journal.sqlite.store import SqliteStore
from waystate.journal.store import Conflict


class Server:
    """The store that all share. One that `is_local` behaves as SQLite does, and any other as PostgreSQL."""

    def __init__(self, scheduler, epoch, is_local):
        self.store, self.is_local = SqliteStore(":memory:"), is_local
        self.clock_offset, self.down_until, self.blocks, self.loses_answers = 0.0, 0.0, False, 0.0
        self.watchers = []

        def clock():
            return epoch + scheduler.now + self.clock_offset

        self.store.touch("")  # The first write opens its connection.
        self.store._writer.cursor.connection.create_function("clock", 0, clock)

    def holder_of(self, root):
        row = self.store.row(root)
        return row and row.holder


class Connection:
    """A `Store`. Other threads run before a call reaches the server, and again before its answer is back."""

    name = "the simulated store"

    def __init__(self, process):
        self._process, self._world, self._server = process, process.world, process.world.server
        self.is_local = self._server.is_local
        self.batch = self._server.store.batch if self.is_local else 1
        self.cut_until, self._is_closed = 0.0, False

    def __getattr__(self, name):
        return partial(self._call, getattr(self._server.store, name))

    def commit(self, commit):
        (outcome,) = self.commit_all([commit])
        if outcome is not None:
            raise outcome

    def commit_all(self, commits):
        try:
            return self._write(lambda: [self._commit(commit) for commit in commits])
        except StoreError as error:
            return [error] * len(commits)

    def claim(self, holder, *options):
        def claim():
            roots = self._server.store.claim(holder, *options)
            for root in roots:
                self._world.ledger.leased(root, holder, self._process)
            return roots

        return self._write(claim)

    def renew(self, *options):
        return self._write(partial(self._server.store.renew, *options))

    def watch(self, changed):
        self._server.watchers.append((self._process, changed))

    def close(self):
        self._is_closed = True

    def _commit(self, commit):
        try:
            self._server.store.commit(commit)
        except Conflict as conflict:
            return conflict
        self._world.landed(self._process, commit)
        if any(append.summary is not None and append.summary.ready for append in commit.appends):
            for process, changed in self._server.watchers:
                if process.is_alive and self._world.scheduler.random.random() < 0.8:  # It is only a hint.
                    process.start_thread(changed)
        return None

    def _write(self, write):
        def losing_the_answer():
            answer = write()
            if answer and self._world.scheduler.random.random() < self._server.loses_answers:
                self._world.disturb(f"{self._process} loses an answer")
                return StoreError("STORE_UNAVAILABLE", "The connection was lost before the answer came.")
            return answer

        answer = self._call(losing_the_answer)
        if isinstance(answer, StoreError):
            raise answer
        return answer

    def _call(self, method, *args, **options):
        scheduler, server = self._world.scheduler, self._server
        scheduler.sleep()
        while server.blocks and (left := max(server.down_until, self.cut_until) - scheduler.now) > 0:
            scheduler.sleep(left)
        if self._is_closed or scheduler.is_over:
            raise StoreError("STORE_CLOSED", "The store has been closed.")
        if scheduler.now < max(server.down_until, self.cut_until):
            raise StoreError("STORE_UNAVAILABLE", "The store cannot be reached.")
        answer = method(*args, **options)
        if scheduler.random.random() < 0.5:
            scheduler.sleep()
        return answer
