"""The worklist, its sign-offs and its stored results, in one SQLite file."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import SoftFileLease
from platformdirs import user_data_path

from napari_mshan.diagnosis.lesions import DEFAULT_THRESHOLD, Verdict
from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.patients import patient_key

FORMAT_VERSION = 2
APPLICATION_ID = 0x4D53484E  # "MSHN"
LEASE_SECONDS, WAIT_SECONDS = 20, 30
"""A lock that its holder no longer renews, as after a crash, is broken before the wait ends."""
SCHEMA = (
    "CREATE TABLE slides (path TEXT PRIMARY KEY, patient TEXT NOT NULL, options TEXT NOT NULL)",
    """CREATE TABLE results (
        path TEXT NOT NULL, model TEXT NOT NULL, stamp TEXT NOT NULL, summary TEXT NOT NULL,
        content BLOB NOT NULL, PRIMARY KEY (path, model))""",
    """CREATE TABLE signoffs (
        number INTEGER PRIMARY KEY, path TEXT NOT NULL, fingerprint TEXT NOT NULL,
        reviewer TEXT NOT NULL, decision TEXT, patient TEXT NOT NULL, comment TEXT NOT NULL,
        regions TEXT NOT NULL, model_checksum TEXT, model_call TEXT, blind INTEGER NOT NULL,
        time TEXT NOT NULL)""",
    *(
        f"""CREATE TRIGGER no_{verb} BEFORE {verb} ON signoffs
        BEGIN SELECT RAISE(ABORT, 'a sign-off is never changed: add a correction'); END"""
        for verb in ("update", "delete")
    ),
    "PRAGMA user_version = 1",
    f"PRAGMA application_id = {APPLICATION_ID}",
)
JSON_COLUMNS = ("regions", "verdicts")
FROM_FORMAT_1 = (
    """CREATE TABLE seen (
        reviewer TEXT NOT NULL, fingerprint TEXT NOT NULL, PRIMARY KEY (reviewer, fingerprint))""",
    "CREATE TABLE classes (name TEXT PRIMARY KEY)",
    "ALTER TABLE slides ADD accession TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE signoffs ADD accession TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE signoffs ADD verdicts TEXT NOT NULL DEFAULT '[]'",
    f"ALTER TABLE signoffs ADD threshold INTEGER NOT NULL DEFAULT {DEFAULT_THRESHOLD}",
    "PRAGMA user_version = 2",
)


@dataclass(frozen=True)
class WorklistEntry:
    """A slide on the worklist."""

    path: str
    patient: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    """For `open_slide`."""
    accession: str = ""

    @property
    def case(self) -> tuple[str, ...]:
        """What the slides of one case share. A slide with neither is a case by itself."""
        named = patient_key(self.patient), self.accession.casefold()
        return named if any(named) else (self.path,)


@dataclass(frozen=True)
class SignOff:
    path: str
    fingerprint: str
    """'' for a slide that could not be read, which can only be deferred."""
    reviewer: str
    decision: str | None
    """The reviewer's class, or None to defer."""
    patient: str = ""
    comment: str = ""
    regions: list[dict[str, Any]] = field(default_factory=list)
    """Each has a napari shape's `kind`, and its `points`, as (y, x) in the mosaic's pixels."""
    model_checksum: str | None = None
    model_call: str | None = None
    blind: bool = False
    """Whether the reviewer decided before the model's answer was shown."""
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    accession: str = ""
    verdicts: list[Verdict] = field(default_factory=list)
    threshold: int = DEFAULT_THRESHOLD
    """The percentage at which the hotspots were outlined."""

    @property
    def when(self) -> str:
        return datetime.fromisoformat(self.time).astimezone().strftime("%Y-%m-%d %H:%M %Z")

    def __str__(self) -> str:
        parts = [
            f"{self.decision or 'Deferred'}, {self.when}, by {self.reviewer}"
            + " (blind)" * self.blind,
            f"patient {self.patient}" * bool(self.patient),
            f"{len(self.regions)} drawn region{'s' * (len(self.regions) > 1)}" * bool(self.regions),
        ]
        return f"{'; '.join(filter(None, parts))}. {self.comment}".strip()


def reviewer_key(name: str) -> str:
    return " ".join(name.casefold().split())


def default_store() -> Path:
    """In the user's own folder, since slides may lie on a read-only share."""
    return Path(
        os.environ.get("MSHAN_WORKLIST") or user_data_path("napari-mshan") / "worklist.sqlite"
    )


class Store:
    """Each call is one transaction on a new connection, so threads and windows can share a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with naming_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with self._open() as database:
            database.execute("BEGIN IMMEDIATE")
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in SCHEMA:
                    database.execute(statement)
            if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise InputError(f"{path}: this database is not a napari-mshan worklist")
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise InputError(
                    f"{path}: this worklist is from a newer napari-mshan; upgrade to open it"
                )
            for statement in FROM_FORMAT_1 * (version == 1):
                database.execute(statement)

    def add(self, listings: Iterable[WorklistEntry], *, complete: bool = False) -> None:
        """A listed slide keeps what is not given anew: its options too, unless `complete`."""
        with self._open() as database:
            database.executemany(
                """INSERT INTO slides VALUES (?, ?, ?, ?) ON CONFLICT (path) DO UPDATE SET
                patient = iif(excluded.patient = '', patient, excluded.patient),
                accession = iif(excluded.accession = '', accession, excluded.accession),
                options = iif(excluded.options = '{}' AND NOT ?, options, excluded.options)""",
                [
                    (
                        entry.path,
                        entry.patient,
                        json.dumps(entry.options),
                        entry.accession,
                        complete,
                    )
                    for entry in listings
                ],
            )

    def remove(self, paths: Iterable[str]) -> None:
        """Take slides off the list. Their sign-offs stay."""
        keys = [(path,) for path in paths]
        with self._open() as database:
            database.executemany("DELETE FROM slides WHERE path = ?", keys)
            database.executemany("DELETE FROM results WHERE path = ?", keys)

    def listings(self) -> list[WorklistEntry]:
        with self._open() as database:
            rows = database.execute("SELECT * FROM slides ORDER BY rowid").fetchall()
        return [
            WorklistEntry(path, patient, json.loads(options), accession)
            for path, patient, options, accession in rows
        ]

    def keep_result(
        self, path: str, model: str, stamp: str, summary: dict[str, Any], content: bytes
    ) -> None:
        with self._open() as database:
            database.execute(
                "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)",
                (path, model, stamp, json.dumps(summary), content),
            )

    def summary(self, path: str, model: str, stamp: str) -> dict[str, Any] | None:
        """Only for this very model, and the slide exactly as it was."""
        stored = self._result("summary", path, model, stamp)
        return stored and json.loads(stored)

    def content(self, path: str, model: str, stamp: str) -> bytes | None:
        return self._result("content", path, model, stamp)

    def mark_seen(self, reviewer: str, fingerprints: Iterable[str]) -> None:
        """Record that a reviewer was shown a model's answer for these slides."""
        with self._open() as database:
            database.executemany(
                "INSERT OR IGNORE INTO seen VALUES (?, ?)",
                [(reviewer_key(reviewer), fingerprint) for fingerprint in fingerprints],
            )

    def has_seen(self, reviewer: str, fingerprint: str) -> bool:
        key = (reviewer_key(reviewer), fingerprint)
        with self._open() as database:
            query = "SELECT 1 FROM seen WHERE (reviewer, fingerprint) = (?, ?)"
            return bool(database.execute(query, key).fetchone())

    def add_class(self, name: str) -> None:
        with self._open() as database:
            database.execute("INSERT OR IGNORE INTO classes VALUES (?)", (name,))

    def classes(self) -> list[str]:
        """Those that reviewers have added."""
        with self._open() as database:
            return [name for (name,) in database.execute("SELECT * FROM classes ORDER BY rowid")]

    def sign(self, entry: SignOff) -> None:
        """When this returns, the entry is on the disk."""
        if not entry.reviewer.strip():
            raise InputError("A sign-off needs the reviewer's name.")
        values = asdict(entry) | {name: json.dumps(getattr(entry, name)) for name in JSON_COLUMNS}
        with self._open() as database:
            database.execute(
                f"INSERT INTO signoffs ({', '.join(values)}) VALUES (:{', :'.join(values)})", values
            )

    def signoffs(self) -> list[SignOff]:
        """The oldest first."""
        names = [field.name for field in fields(SignOff)]
        with self._open() as database:
            rows = database.execute(
                f"SELECT {', '.join(names)} FROM signoffs ORDER BY number"
            ).fetchall()
        entries = [dict(zip(names, row, strict=True)) for row in rows]
        for entry in entries:
            entry |= {name: json.loads(entry[name]) for name in JSON_COLUMNS}
            entry["blind"] = bool(entry["blind"])
        return [SignOff(**entry) for entry in entries]

    def _result(self, column: str, *key: str) -> Any:
        with self._open() as database:
            row = database.execute(
                f"SELECT {column} FROM results WHERE (path, model, stamp) = (?, ?, ?)", key
            ).fetchone()
        return row and row[0]

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """SQLite's own locks fail on some network shares, where creating a file is still atomic.

        The default rollback journal, unlike a write-ahead log, needs no shared memory.
        """
        lock = SoftFileLease(
            f"{self.path}.lock",
            lease_duration=LEASE_SECONDS,
            timeout=WAIT_SECONDS,
            poll_interval=0.005,
        )
        try:
            with (
                lock,
                closing(sqlite3.connect(self.path, timeout=WAIT_SECONDS)) as database,
                database,
            ):
                # Otherwise a power cut can undo a commit, and macOS does not flush the drive.
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("PRAGMA fullfsync = ON")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"{self.path}: the worklist cannot be used ({error})") from error
