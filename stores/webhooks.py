"""Webhooks, and the record of the deliveries that each has accepted."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from config.address import Address
from stores.database import Database
from stores.row_filter import ALL_ROWS, RowFilter


@dataclass(frozen=True)
class Webhook:
    id: int
    name: str  # the last segment of its URL
    secret: str = field(repr=False)
    owner: str
    address: Address
    session_scope: str
    project: Path | None
    text: str  # the prompt; empty if it runs `job`
    job: int | None
    events: list[str]  # each is `EVENT` or `EVENT.ACTION`; empty accepts every delivery
    is_paused: bool
    last_refusal_notice: float


def add_webhook(db: Database, **columns: object) -> Webhook:
    return get_webhook(db, db.insert_row("webhooks", **columns))


def get_webhook(db: Database, webhook_id: int) -> Webhook:
    return db.fetch_by_id(Webhook, "webhooks", webhook_id)


def find_webhook(db: Database, name: str) -> Webhook | None:
    return db.fetch_one(Webhook, "SELECT * FROM webhooks WHERE name = ?", name)


def list_webhooks(db: Database, row_filter: RowFilter = ALL_ROWS) -> list[Webhook]:
    condition, arguments = row_filter.condition
    sql = f"SELECT * FROM webhooks WHERE {condition} ORDER BY name"
    return db.fetch_all(Webhook, sql, *arguments)


def has_webhooks(db: Database) -> bool:
    return bool(db.fetch_value("SELECT 1 FROM webhooks LIMIT 1"))


def update_webhook(db: Database, webhook_id: int, **columns: object) -> None:
    db.update_row("webhooks", webhook_id, **columns)


def delete_webhook(db: Database, webhook_id: int) -> None:
    db.execute_write("DELETE FROM webhooks WHERE id = ?", webhook_id)


def add_delivery(
    db: Database, webhook_id: int, id_digest: str | None, signature: str | None
) -> None:
    columns = {"webhook": webhook_id, "id_digest": id_digest, "signature": signature}
    db.insert_row("webhook_deliveries", received=time.time(), **columns)


def has_delivery(db: Database, webhook_id: int, id_digest: str | None) -> bool:
    """Return whether the id was accepted before. None, for no id, equals nothing."""
    sql = "SELECT 1 FROM webhook_deliveries WHERE webhook = ? AND id_digest = ?"
    return bool(db.fetch_value(sql, webhook_id, id_digest))


def has_signature(db: Database, webhook_id: int, signature: str | None) -> bool:
    """Return whether the signature was accepted before. None equals nothing."""
    sql = "SELECT 1 FROM webhook_deliveries WHERE webhook = ? AND signature = ?"
    return bool(db.fetch_value(sql, webhook_id, signature))


def count_recent_deliveries(db: Database, webhook_id: int, window_seconds: float) -> int:
    # The upper bound excludes future rows after a backward clock step.
    sql = "SELECT count(*) FROM webhook_deliveries WHERE webhook = ? AND received BETWEEN ? AND ?"
    now = time.time()
    return int(db.fetch_value(sql, webhook_id, now - window_seconds, now))


def get_last_delivery_time(db: Database, webhook_id: int) -> float | None:
    sql = "SELECT max(received) FROM webhook_deliveries WHERE webhook = ?"
    received: float | None = db.fetch_value(sql, webhook_id)
    return received


def delete_unsigned_deliveries_before(db: Database, cutoff: float) -> None:
    """Delete old deliveries. Signed ones are kept, since a signature never expires."""
    sql = "DELETE FROM webhook_deliveries WHERE signature IS NULL AND received < ?"
    db.execute_write(sql, cutoff)
