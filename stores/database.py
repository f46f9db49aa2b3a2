"""The SQLite connection: transactions, typed rows, migrations and a commit callback."""

import fcntl
import json
import os
import sqlite3
import subprocess
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import date
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from config import filesystem
from config.address import Address
from config.errors import SettingsError, UserError
from config.paths import Home

MIGRATION_FILES = filesystem.list_directory(Path(__file__).with_name("migrations"), "*.sql")
# Past this size, `checkpoint_log` copies the write-ahead log into the database.
MAX_WAL_BYTES = 2**22
_PRAGMAS = (
    "synchronous=NORMAL",
    "foreign_keys=ON",
    "secure_delete=ON",
    f"journal_size_limit={MAX_WAL_BYTES}",
    "wal_autocheckpoint=10000",  # pages; a fallback, since it blocks the commit that triggers it
)

_DECODERS: dict[Any, Callable[[Any], Any]] = {
    dict: json.loads,
    list: json.loads,
    bool: bool,
    date: date.fromisoformat,
    Path: Path,
    Address: lru_cache(256)(Address.parse),
}


class Database:
    def __init__(
        self, home: Home, *, busy_timeout_seconds: float = 10, migrate: bool = True
    ) -> None:
        """Open the database. `busy_timeout_seconds` limits the wait for another writer's lock.

        An outdated or missing database is migrated first, which raises UserError while a bridge
        runs. With `migrate=False` it must exist, and keeps the schema that it has.
        """
        home.create_private_directories()
        self.home = home
        self.on_commit: Callable[[], None] = lambda: None
        if migrate and not _is_created(home):
            _migrate_stopped_home(home)
        uri = f"{home.database.absolute().as_uri()}?mode=rw"
        self.connection = sqlite3.connect(
            uri, uri=True, timeout=busy_timeout_seconds, isolation_level=None
        )
        # SQLite's own `lower` and NOCASE cover only ASCII.
        self.connection.create_function("casefold", 1, lambda text: str(text).casefold())
        try:
            if self.list_pending_migrations() and migrate:
                _migrate_stopped_home(home)
            for pragma in _PRAGMAS:
                self.connection.execute(f"PRAGMA {pragma}")
        except BaseException:
            self.close()
            raise

    def list_applied_migrations(self) -> list[str]:
        if not self.fetch_value("SELECT 1 FROM sqlite_master WHERE name = '_sqlite_migrations'"):
            return []
        return self.fetch_column("SELECT name FROM _sqlite_migrations")

    def list_pending_migrations(self) -> list[str]:
        """Return the unapplied migrations. Raise SettingsError if an applied one is unknown."""
        applied, known = (
            set(self.list_applied_migrations()),
            {file.stem for file in MIGRATION_FILES},
        )
        if applied - known:
            raise SettingsError(
                f"{self.home.database} was written by a newer turnbridge, so I left it untouched. "
                "Upgrade turnbridge, or restore a backup."
            )
        return sorted(known - applied)

    def apply_migrations(self) -> None:
        """Apply all pending migrations atomically. No bridge may be using this database."""
        self.connection.execute("PRAGMA journal_mode=WAL")  # persists in the file
        with self.open_transaction():
            _apply_migrations(self.connection)

    def close(self) -> None:
        self.connection.close()

    def sync_to_disk(self) -> None:
        """Fsync the write-ahead log, so that all commits so far survive a power loss. Thread-safe.

        `synchronous=FULL` would fsync on every commit, and each reply takes four commits.
        """
        with self._wal_path.open("rb") as wal_file:
            if sys.platform == "darwin":  # macOS's fsync does not flush the drive's cache
                fcntl.fcntl(wal_file, fcntl.F_FULLFSYNC)
            else:
                os.fsync(wal_file.fileno())

    def checkpoint_log(self) -> None:
        """Checkpoint a write-ahead log that exceeds MAX_WAL_BYTES. Thread-safe."""
        if self._wal_path.stat().st_size > MAX_WAL_BYTES:
            with closing(Database(self.home, migrate=False)) as db:
                db.fetch_value("PRAGMA wal_checkpoint(PASSIVE)")

    @property
    def _wal_path(self) -> Path:
        return self.home.database.with_suffix(".db-wal")

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Run the block atomically. Never await inside it: all tasks share this connection."""
        if self.connection.in_transaction:
            yield
            return
        initial_change_count = self.connection.total_changes
        self.connection.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.connection.commit()
        finally:
            self.connection.rollback()
        if self.connection.total_changes != initial_change_count:
            self.on_commit()

    def execute_write(self, sql: str, *arguments: object) -> int:
        """Execute a write statement, and return the number of changed rows."""
        with self.open_transaction():
            return self._execute_sql(sql, arguments).rowcount

    def insert_row(self, table: str, /, **columns: object) -> int:
        placeholders = ", ".join("?" * len(columns))
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({placeholders})"
        with self.open_transaction():
            return self._execute_sql(sql, tuple(columns.values())).lastrowid or 0

    def update_row(self, table: str, row_id: int, /, **columns: object) -> None:
        assignments = ", ".join(f"{column} = ?" for column in columns)
        self.execute_write(
            f"UPDATE {table} SET {assignments} WHERE id = ?", *columns.values(), row_id
        )

    def fetch_all[Row](self, row_type: type[Row], sql: str, *arguments: object) -> list[Row]:
        return list(self.iterate_rows(row_type, sql, *arguments))

    def iterate_rows[Row](self, row_type: type[Row], sql: str, *arguments: object) -> Iterator[Row]:
        """Yield the rows as `row_type` instances, decoding each column by its field's type.

        Only the decoding is lazy: the statement has ended, so the caller may await between rows.
        """
        cursor = self._execute_sql(sql, arguments)
        names = [name for name, *_ in cursor.description]
        decoders = _get_decoders(row_type)  # type: ignore[arg-type]
        column_decoders = [(name, decode) for name in names if (decode := decoders[name])]
        for row in cursor.fetchall():
            values = dict(zip(names, row, strict=True))
            for name, decode in column_decoders:
                if values[name] is not None:
                    values[name] = decode(values[name])
            yield row_type(**values)

    def fetch_one[Row](self, row_type: type[Row], sql: str, *arguments: object) -> Row | None:
        return next(iter(self.fetch_all(row_type, sql, *arguments)), None)

    def fetch_by_id[Row](self, row_type: type[Row], table: str, row_id: int) -> Row:
        [row] = self.fetch_all(row_type, f"SELECT * FROM {table} WHERE id = ?", row_id)
        return row

    def fetch_column(self, sql: str, *arguments: object) -> list[Any]:
        return [row[0] for row in self._execute_sql(sql, arguments)]

    def fetch_value(self, sql: str, *arguments: object) -> Any:
        return next(iter(self.fetch_column(sql, *arguments)), None)

    def get_data_version(self) -> int:
        """Return SQLite's `data_version`, which changes when another connection commits."""
        return int(self.fetch_value("PRAGMA data_version"))

    def _execute_sql(self, sql: str, arguments: tuple[object, ...]) -> sqlite3.Cursor:
        return self.connection.execute(sql, [_encode_value(argument) for argument in arguments])


def migrate_with_copy(home: Home) -> None:
    """Create or migrate the database. The caller holds the bridge's lock and the startup lock."""
    if not filesystem.path_exists(home.database):
        home.database.touch(mode=0o600)
    with closing(Database(home, migrate=False)) as db:
        if not (pending := db.list_pending_migrations()):
            return
        if db.list_applied_migrations():
            from stores import upgrades  # lazy import: it loads pydantic

            upgrades.write_copy(home, db.connection, pending[0])
        db.apply_migrations()


def migrate_in_subprocess(home: Home) -> None:
    """Migrate without loading sqlite-utils, whose 15 MB would stay in a long-running process.

    A failure is left to `migrate_with_copy`, which meets it again and reports it.
    """
    if not _is_schema_current(home):
        script = f"import {__name__} as db; db.Database(db.Home.from_environment()).close()"
        subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=False)


def _migrate_stopped_home(home: Home) -> None:
    """Migrate on behalf of a CLI command, or raise UserError if a bridge is running."""
    from config import locking  # lazy import: filelock loads asyncio

    with locking.get_startup_lock(home):
        if _is_schema_current(home):  # another process migrated it during the wait
            return
        try:
            with locking.hold_bridge_lock(home, "migration"):
                migrate_with_copy(home)
        except locking.HomeLockedError as error:
            raise UserError(
                f"The database needs a migration, and it is in use: {error.holder}. "
                "To finish the upgrade, restart the bridge: `turnbridge service restart`, "
                "or stop it and run `turnbridge run`."
            ) from None


def _is_schema_current(home: Home) -> bool:
    if not _is_created(home):
        return False
    with closing(Database(home, migrate=False)) as db:
        return not db.list_pending_migrations()


def _is_created(home: Home) -> bool:
    status = filesystem.get_status(home.database)
    return status is not None and status.st_size > 0


def _apply_migrations(connection: sqlite3.Connection) -> None:
    import sqlite_utils  # lazy import: it loads numpy, which would slow down every command

    def run_script(file: Path, database: sqlite_utils.Database) -> None:
        database.executescript(file.read_text(encoding="utf-8"))

    migrations = sqlite_utils.Migrations("turnbridge")
    for file in MIGRATION_FILES:
        migrations(name=file.stem)(partial(run_script, file))  # type: ignore[type-var]
    migrations.apply(sqlite_utils.Database(connection, execute_plugins=False))


def _encode_value(value: object) -> object:
    if isinstance(value, dict | list | tuple):
        return json.dumps(value)
    return str(value) if isinstance(value, date | Path | Address) else value


@cache
def _get_decoders(row_type: type) -> dict[str, Callable[[Any], Any] | None]:
    def get_base_type(hint: Any) -> Any:
        hint = get_args(hint)[0] if get_origin(hint) is types.UnionType else hint
        return get_origin(hint) or hint

    return {
        name: _DECODERS.get(get_base_type(hint)) for name, hint in get_type_hints(row_type).items()
    }
