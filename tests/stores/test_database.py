import shutil
import sqlite3
from contextlib import closing
from functools import cache

import pytest
import sqlite_utils.db

from config.errors import SettingsError
from config.paths import Home
from stores import database, key_values
from stores.database import Database

SCHEMA_QUERY = "SELECT sql FROM sqlite_master ORDER BY name"


def test_each_earlier_schema_migrates_with_its_data(tmp_path, monkeypatch):
    # sqlite-utils splits a script in quadratic time, and each script runs up to 30 times here.
    split_script = sqlite_utils.db._iter_complete_sql_statements
    cached_split = cache(lambda script: list(split_script(script)))
    monkeypatch.setattr(sqlite_utils.db, "_iter_complete_sql_statements", cached_split)
    with closing(Database(Home(tmp_path / "new"))) as new:
        expected_schema = new.fetch_column(SCHEMA_QUERY)
    old_home, files = Home(tmp_path / "old"), database.MIGRATION_FILES
    old_home.create_private_directories()
    old_home.database.touch()
    for applied_count, file in enumerate(files[:-1], 1):
        with monkeypatch.context() as patch, closing(Database(old_home, migrate=False)) as old:
            patch.setattr(database, "MIGRATION_FILES", files[:applied_count])
            old.apply_migrations()
            table = "facts" if file.stem < "016_standard_names" else "key_values"
            old.insert_row(table, key=file.stem, value="[1]")
        shutil.copytree(old_home.root, tmp_path / file.stem)
        with closing(Database(Home(tmp_path / file.stem))) as migrated:
            assert key_values.get_value(migrated, file.stem) == [1], file.stem
            assert migrated.fetch_column(SCHEMA_QUERY) == expected_schema, file.stem


def test_a_database_from_a_newer_release_is_rejected_unmodified(tmp_path):
    home = Home(tmp_path)
    with closing(Database(home)) as db:
        db.insert_row("_sqlite_migrations", migration_set="turnbridge", name="999_future")
    original_bytes = home.database.read_bytes()
    with pytest.raises(SettingsError, match="newer turnbridge"):
        Database(home)
    assert home.database.read_bytes() == original_bytes


def test_a_failed_transaction_rolls_back_without_calling_on_commit(tmp_path):
    with closing(Database(Home(tmp_path))) as db:
        commits = []
        db.on_commit = lambda: commits.append(1)
        with pytest.raises(sqlite3.IntegrityError), db.open_transaction():
            key_values.set_value(db, "half", 1)
            db.insert_row("key_values", key="no value")
        assert (key_values.get_value(db, "half"), commits) == (None, [])
        key_values.set_value(db, "whole", 1)
        assert commits == [1]
