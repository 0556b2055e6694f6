"""A sweep's results on disk. SQLite writes a batch whole or not at all, and refuses a case a second time."""

import fcntl
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from ..core import files, tensors
from ..core.errors import InputError
from ..worker.packing import packed, unpacked
from . import causes
from .divergences import Divergence, Tally
from .tasks import CaseRecord

FORMAT = 1
FILE = "sweep.sqlite"
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE records (
    number INTEGER, op TEXT, target INTEGER, baseline INTEGER, status TEXT, finding TEXT, traits TEXT,
    PRIMARY KEY (number, target)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Journal:
    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder, self._database = folder, database

    def recall(self, name: str) -> Any:
        row = self._database.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return row and json.loads(row[0])

    def remember(self, name: str, value: Any) -> None:
        with self._database:
            self._database.execute("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    def require_same(self, facts: Mapping[str, Any]) -> None:
        """Raises InputError unless the results on disk were made with these same settings."""
        has_results = self._database.execute("SELECT 1 FROM records LIMIT 1").fetchone()
        for name, value in facts.items():
            if (held := self.recall(name)) == value:
                continue
            if has_results:
                raise InputError(
                    f"{self.folder}: holds a sweep with other {name} ({held!s:.100}, not {value!s:.100}); "
                    "repeat its command to resume it, or choose another folder"
                )
            self.remember(name, value)

    def forget_verdicts_before(self, rules: int) -> None:
        """Cases that diverged under earlier rules are screened again. Their reproductions stay."""
        if (self.recall("rules of blame") or 1) < rules:
            with self._database:
                self._database.execute(
                    "DELETE FROM records WHERE number IN (SELECT number FROM records WHERE "
                    "finding IS NOT NULL)"
                )
                self._database.execute("DELETE FROM facts WHERE name LIKE 'cause %'")
            self.remember("rules of blame", rules)

    def done(self, start: int, stop: int) -> set[int]:
        rows = self._database.execute(
            "SELECT number FROM records WHERE number >= ? AND number < ?", [start, stop]
        )
        return {number for (number,) in rows}

    def add(self, records: Iterable[CaseRecord]) -> None:
        rows = (
            (
                *record[:5],
                record.divergence and json.dumps(record.divergence._asdict() | _with_chain(record)),
                json.dumps(causes.encode_marks(record.marks)),
            )
            for record in records
        )
        with self._database:
            self._database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def withdraw(self, record: CaseRecord, status: Tally) -> None:
        with self._database:
            change = "UPDATE records SET status = ?, finding = NULL WHERE number = ? AND target = ?"
            self._database.execute(change, [status, record.number, record.target])

    def diverging(self, cases: int) -> Iterator[CaseRecord]:
        """Yields the records that diverge among the first so many cases, in their order."""
        return self._records("number < ? AND finding IS NOT NULL", cases)

    def records(self, cases: int) -> Iterator[CaseRecord]:
        """Yields all the records of the first so many cases, in their order."""
        return self._records("number < ?", cases)

    def _records(self, condition: str, cases: int) -> Iterator[CaseRecord]:
        query = f"SELECT * FROM records WHERE {condition} ORDER BY number, target"
        for *fields, finding, marks in self._database.execute(query, [cases]):
            held = json.loads(finding or "{}")
            chain = unpacked(held.pop("chain", None))
            divergence = decode_divergence(held) if held else None
            yield CaseRecord._make([*fields, divergence, causes.decode_marks(json.loads(marks)), chain])

    def tally(self, cases: int) -> Counter[tuple[str, int, Tally]]:
        """Counts the records of the first so many cases, by operator, target and status."""
        rows = self._database.execute("SELECT op, target, status FROM records WHERE number < ?", [cases])
        return Counter(rows)


def decode_divergence(held: Mapping[str, Any]) -> Divergence:
    return Divergence(**{**held, "tensor": tensors.parse(held["tensor"])})


def _with_chain(record: CaseRecord) -> dict[str, Any]:
    return {"chain": packed(record.chain)} if record.chain else {}


@contextmanager
def opened(folder: Path) -> Iterator[Journal]:
    with ExitStack() as stack:
        with files.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder}: another sweep is running in this folder") from None
        try:
            database = stack.enter_context(closing(sqlite3.connect(folder / FILE, timeout=60)))
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if not version:
                if database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise InputError(f"{folder / FILE}: is no sweep's, so it was left as it is")
                database.executescript(_SCHEMA)
            elif version != FORMAT:
                raise InputError(
                    f"{folder / FILE}: has format {version}, and this opdiff reads {FORMAT}; upgrade it"
                )
            yield Journal(folder, database)
        except sqlite3.IntegrityError:
            raise
        except sqlite3.DatabaseError as error:
            raise InputError(f"{folder / FILE}: cannot be used: {error}") from None
