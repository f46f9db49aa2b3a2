from stores import key_values
from stores.database import MAX_WAL_BYTES
from tests.fakes.server import wait_until


async def test_a_large_write_ahead_log_is_checkpointed_after_its_commit_and_shrinks(harness, ana):
    db, database_file = harness.bridge.db, harness.home.database
    key_values.set_value(db, "large", "x" * 2 * MAX_WAL_BYTES)
    assert database_file.stat().st_size < MAX_WAL_BYTES  # the commit did not wait for it
    await wait_until(lambda: database_file.stat().st_size > 2 * MAX_WAL_BYTES)

    def has_shrunk():
        key_values.set_value(db, "small", str(db.connection.total_changes))
        return database_file.with_suffix(".db-wal").stat().st_size <= MAX_WAL_BYTES

    await wait_until(has_shrunk)
