"""The polls that Claude has opened, stored until their votes are counted."""

from dataclasses import dataclass

from config.address import Address
from stores.database import Database


@dataclass(frozen=True)
class Poll:
    id: int
    conversation: int
    message: str
    question: str
    closes: float


def add_poll(
    db: Database, conversation_id: int, message_id: str, question: str, close_time: float
) -> None:
    db.insert_row(
        "polls",
        conversation=conversation_id,
        message=message_id,
        question=question,
        closes=close_time,
    )


def list_polls(db: Database) -> list[Poll]:
    return db.fetch_all(Poll, "SELECT * FROM polls")


def mark_polls_due(db: Database, address: Address) -> int:
    sql = """UPDATE polls SET closes = 0
             WHERE (SELECT address FROM conversations WHERE id = polls.conversation) = ?"""
    return db.execute_write(sql, address)


def postpone_poll(db: Database, poll_id: int, close_time: float) -> None:
    db.update_row("polls", poll_id, closes=close_time)


def delete_poll(db: Database, poll_id: int) -> bool:
    return bool(db.execute_write("DELETE FROM polls WHERE id = ?", poll_id))
