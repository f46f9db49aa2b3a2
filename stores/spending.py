"""Token usage and cost, as reported by Claude Code."""

import math
import time
from dataclasses import dataclass

from bridge.domain.conversations import PUBLIC, Conversation
from bridge.domain.events import Usage
from config.address import Address
from stores import inbox
from stores.database import Database

_SUMS = """sum(input_tokens) AS input_tokens, sum(cached_tokens) AS cached_tokens,
    sum(output_tokens) AS output_tokens,
    sum(CAST(round(cost * 1e6) AS INTEGER)) AS microdollars"""
# ?1 is `Viewer.group_chat`, and ?2 is `Viewer.owner`.
_IN_CHAT = "(?1 IS NULL OR chat = ?1)"
_VISIBLE_PROJECT = """iif(chat = ?1 OR owner = ?2 OR guest
    OR chat IN (SELECT address FROM group_owners WHERE owner = ?2), project, NULL)"""


@dataclass(frozen=True)
class Viewer:
    """The reader of a usage report.

    A group sees only its own rows. In private, an owner sees all totals, but the project names of
    their own, their groups' and guests' conversations only.
    """

    owner: str
    group_chat: Address | None = None


@dataclass(frozen=True)
class Subtotal:
    project: str | None  # None: another owner's
    model: str
    user_name: str | None  # None: recorded in a public group before usage named its user
    unattended: bool
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    microdollars: int  # an integer, so that a sum does not depend on the order of its terms


def record_usage(db: Database, conversation: Conversation, usage: Usage) -> None:
    db.insert_row(
        "spending",
        at=time.time(),
        conversation=conversation.id,
        chat=conversation.address.chat,
        owner=conversation.owner,
        user_name=find_requester(db, conversation),
        guest=conversation.guest,
        project=conversation.project,
        unattended=conversation.is_unattended,
        model=usage.name,
        input_tokens=usage.input_tokens,
        cached_tokens=usage.cached_tokens,
        output_tokens=usage.output_tokens,
        cost=usage.cost,
    )


def find_requester(db: Database, conversation: Conversation) -> str:
    """Return the user who is charged for the conversation's current work."""
    if conversation.session_scope == PUBLIC and conversation.is_chat:
        request = inbox.find_last_request(db, conversation.id)
        return request.owner if request else conversation.owner
    return conversation.member_name or conversation.owner


def list_subtotals(db: Database, start: float, end: float, viewer: Viewer) -> list[Subtotal]:
    """Sum the rows from `start` until `end` that `viewer` may see. Reads no other row."""
    return db.fetch_all(
        Subtotal,
        f"""SELECT {_VISIBLE_PROJECT} AS project, model, user_name, unattended, {_SUMS}
            FROM spending WHERE {_IN_CHAT} AND at >= ?3 AND at < ?4 GROUP BY 1, 2, 3, 4""",
        *(viewer.group_chat, viewer.owner, start, end),
    )


def get_user_cost(db: Database, user_name: str, start: float, end: float) -> float:
    sql = "SELECT total(cost) FROM spending WHERE user_name = ? AND at >= ? AND at < ?"
    return float(db.fetch_value(sql, user_name, start, end))


def get_unattended_cost(db: Database, since: float, until: float = math.inf) -> float:
    sql = "SELECT total(cost) FROM spending WHERE unattended AND at >= ? AND at < ?"
    return float(db.fetch_value(sql, since, until))


def get_conversation_cost(db: Database, conversation_id: int) -> float:
    return float(
        db.fetch_value("SELECT total(cost) FROM spending WHERE conversation = ?", conversation_id)
    )
