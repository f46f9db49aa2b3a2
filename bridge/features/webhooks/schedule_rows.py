"""The webhooks' rows in the list of schedules."""

from collections.abc import Iterator
from functools import partial

from bridge.features.wakes.listing import ScheduleRow
from bridge.features.webhooks import webhook_editing
from stores import webhooks
from stores.database import Database
from stores.row_filter import RowFilter


def list_rows(db: Database, row_filter: RowFilter) -> Iterator[ScheduleRow]:
    for webhook in webhooks.list_webhooks(db, row_filter):
        yield ScheduleRow(
            id=webhook.id,
            name=webhook.name,
            label=webhook.name,
            kind="webhook",
            text=webhook_editing.describe_target(db, webhook),
            describe_timing=partial(webhook_editing.describe_trigger, db, webhook),
            owner=webhook.owner,
            address=webhook.address,
            session_scope=webhook.session_scope,
            project=webhook.project,
            is_paused=webhook.is_paused,
            actions=("resume" if webhook.is_paused else "pause", "delete"),
        )
