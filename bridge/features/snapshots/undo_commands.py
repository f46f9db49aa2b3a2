"""The /undo, /rewind and /retry commands."""

import time
from dataclasses import replace
from string.templatelib import Template
from typing import NotRequired, TypedDict

import anyio

from adapters.contract import Button, File, arrange_buttons
from bridge.claude import sessions, transcript
from bridge.core import intake
from bridge.core.cards import card_lifecycle
from bridge.core.commands import Request, declare_command
from bridge.core.outbound import enqueue_message, spool_file
from bridge.core.prompt_content import INCOMING_ADAPTER, load_messages
from bridge.core.runtime import Bridge
from bridge.domain.cards import Card
from bridge.domain.conversations import Conversation
from bridge.features.snapshots import change_line, change_sets, undo, wording
from bridge.features.snapshots.planning import Plan
from bridge.markup import Markdown, join_markdown
from config.errors import UserError
from stores import cards, conversations, inbox, snapshots
from stores.snapshots import ChangeSet

MAX_LISTED_TURNS = 20
KEEP = ("no", "Keep", "Kept")
# The choice keys that restore files, that overwrite others' changes, and that fork the session.
FILE_CHOICES = ("yes", "all", "both", "both-all")
OVERWRITE_CHOICES = ("all", "both-all")
SESSION_CHOICES = ("session", "both", "both-all")
OUTSIDE_NOTICE = "This cannot take back what left the project, such as a push."


class UndoPayload(TypedDict):
    intervals: NotRequired[list[int]]  # absent on a card from 0.1.0
    contested_digest: str
    change_set: int


@declare_command("undo", "Approvals")
async def request_undo(request: Request) -> None:
    """Take back the last changes to files and git, a command's too."""
    bridge, conversation = request.bridge, request.conversation
    is_selected = request.message.tapped and request.argument
    change_set = change_line.get_requested_change_set(request) if is_selected else None
    if change_set:
        conversation = conversations.get_conversation(request.db, change_set.conversation)
    if refusal := await post_undo_card(bridge, conversation, change_set):
        request.send_reply(refusal[0], file=refusal[1])


async def post_undo_card(
    bridge: Bridge, conversation: Conversation, change_set: ChangeSet | None
) -> tuple[Markdown, File | None] | None:
    """Offer to undo `change_set`, or the last one. If it needs no undo, return the reply."""
    undo.require_idle(bridge, conversation)
    await change_sets.close_intervals(bridge, conversation.id)
    change_set = change_set or await change_sets.find_last_change_set(bridge, conversation.id)
    if not change_set:
        raise UserError("Claude has changed no file here that I have a snapshot of.")
    plan, payload = await _preview_change_sets(bridge, change_set, [change_set])
    await undo.require_intact_mounts(bridge, conversation.project, plan)
    listing, file = await anyio.to_thread.run_sync(_describe_plan, bridge, conversation, plan)
    if not (plan.has_changes or plan.contested_paths):
        return join_markdown("\n\n", [t"There is nothing to put back.", listing]), file
    choices = [("yes", "Undo", "Undone")] if plan.has_changes else []
    if plan.contested_paths:
        choices.append(("all", "Overwrite those too", "Undone, overwriting"))
    subject = wording.describe_change_set(bridge.db, change_set, conversation.owner)
    body = t"**Take back** {subject}?\n\n{listing}\n\n{OUTSIDE_NOTICE}"
    card_lifecycle.post_card(
        bridge.db,
        "undo",
        conversation,
        t"undo {subject}",
        body,
        [*choices, KEEP],
        file=file,
        data=payload,
    )
    return None


@declare_command("rewind", "Approvals", "[NUMBER]")
async def request_rewind(request: Request) -> None:
    """Take the files, the conversation or both back to before one of the last 20 turns."""
    bridge, db, conversation = request.bridge, request.db, request.conversation
    turns = snapshots.list_message_turns(db, conversation.id, MAX_LISTED_TURNS)
    if not turns:
        raise UserError("This conversation has no turn to go back to.")
    if not request.argument:
        _list_turns(request, turns)
        return
    # A button has the id, since the numbers shift with each turn.
    by_selector = {
        selector: turn
        for number, turn in enumerate(turns, 1)
        for selector in (str(number), f"#{turn.id}")
    }
    if not (turn := by_selector.get(request.argument)):
        raise UserError(f"Choose a turn from 1 to {len(turns)}. /rewind lists them.")
    undo.require_idle(bridge, conversation)
    await change_sets.close_intervals(bridge, conversation.id)
    later_change_sets = snapshots.list_change_sets(db, conversation.id, turn.id)
    plan, payload = await _preview_change_sets(bridge, turn, later_change_sets)
    choices = [("both", "Both", "Rewound"), ("yes", "Files", "Files rewound")]
    choices = [*(choices if plan.has_changes else ()), ("session", "Conversation", "Rewound")]
    if plan.contested_paths:
        choices.append(("both-all", "Both, overwriting", "Rewound, overwriting"))
        choices.append(("all", "Files, overwriting", "Files rewound, overwriting"))
    subject = wording.describe_change_set(db, turn, conversation.owner)
    listing, file = await anyio.to_thread.run_sync(_describe_plan, bridge, conversation, plan)
    details = t"{listing}\n\n{OUTSIDE_NOTICE}" if listing else t"No file would change."
    body = t"**Go back to before** {subject}?\n\n{details}"
    summary = t"rewind to before {subject}"
    card_lifecycle.post_card(
        db, "undo", conversation, summary, body, [*choices, KEEP], file=file, data=payload
    )


def _describe_plan(
    bridge: Bridge, conversation: Conversation, plan: Plan
) -> tuple[Markdown, File | None]:
    listing, whole_list = wording.describe_plan(plan, conversation.project)
    return listing, spool_file(bridge.home, "undo.txt", whole_list.encode()) if whole_list else None


def _list_turns(request: Request, turns: list[ChangeSet]) -> None:
    lines, buttons = [], []
    for number, turn in enumerate(turns, 1):
        subject = wording.describe_change_set(request.db, turn, request.user.user_name)
        lines.append(t"{number}. {subject}")
        buttons.append(Button(str(number), f"/rewind #{turn.id}"))
    listing = join_markdown("\n", lines)
    request.send_reply(t"Go back to before which turn?\n\n{listing}", arrange_buttons(buttons, 5))


async def _preview_change_sets(
    bridge: Bridge, selected: ChangeSet, undone: list[ChangeSet]
) -> tuple[Plan, UndoPayload]:
    recording_ids = {each.id for each in change_sets.list_recording_intervals(bridge)}
    intervals = snapshots.list_intervals(bridge.db, [each.id for each in undone])
    intervals = [interval for interval in intervals if interval.id not in recording_ids]
    plan = await undo.preview_undo(bridge, intervals)
    interval_ids = [interval.id for interval in intervals]
    return plan, UndoPayload(
        intervals=interval_ids, contested_digest=plan.contested_digest, change_set=selected.id
    )


@card_lifecycle.declare_decision_handler("undo")
async def _apply_decision(bridge: Bridge, card: Card) -> None:
    if card.state != "approved" or not card.conversation:
        return
    db, payload = bridge.db, card.get_payload(UndoPayload)
    if "intervals" not in payload:
        raise UserError("Nothing was undone, since that card is out of date. Send /undo again.")
    conversation = conversations.get_conversation(db, card.conversation)
    forks_session, overwrite = card.choice in SESSION_CHOICES, card.choice in OVERWRITE_CHOICES
    lines: list[Template] = []
    buttons, context_note = (
        [],
        "The owner rewound this conversation, and left the files as they are.",
    )
    with undo.lock_conversation(bridge, conversation, card):
        session = await _fork_session(bridge, conversation, payload) if forks_session else None
        if card.choice in FILE_CHOICES:
            overwritten_digest = payload["contested_digest"] if overwrite else None
            result = await undo.run_undo(
                bridge, conversation, card, payload["intervals"], overwritten_digest
            )
            lines, context_note = await anyio.to_thread.run_sync(
                lambda: (
                    undo.describe_result(result, conversation.project),
                    undo.build_context_note(result, conversation.project),
                )
            )
            buttons = [[Button("Redo", f"/undo {result.change_set_id}")]]
        if forks_session:
            lines.append(t"The conversation is back to before that turn. /sessions has the rest.")

        def commit_result() -> None:
            if forks_session:
                conversations.set_session(db, conversation.id, session, turns=int(bool(session)))
                notes = conversations.list_context_notes(db, conversation.id)
                conversations.delete_context_notes(db, notes)
            conversations.add_context_note(db, conversation.id, context_note)
            enqueue_message(db, card.address, join_markdown("\n\n", lines), buttons=buttons)
            cards.update_card(db, card.id, handled=True)

        await bridge.commit_with_retry(commit_result)


async def _fork_session(
    bridge: Bridge, conversation: Conversation, payload: UndoPayload
) -> str | None:
    """Return a copy of the session up to the chosen turn, or None if that was its first."""
    process = bridge.pool.processes.get(conversation.id)
    if process and process.has_pending_work:
        raise UserError("Nothing was rewound, since background work is running. /stop ends it.")
    turn = snapshots.find_change_set(bridge.db, payload["change_set"])
    prompt = turn and turn.prompt and inbox.find_prompt(bridge.db, turn.prompt)
    session = turn and (turn.session or conversation.session)
    if not (prompt and prompt.uuid and session):
        raise UserError("Nothing was rewound, since I no longer have that turn's session.")
    await transcript.repair_transcript(session)
    return await anyio.to_thread.run_sync(sessions.fork_before_message, session, prompt.uuid)


@declare_command("retry", "Conversation", audience="anyone")
def retry_message(request: Request) -> None:
    """Run your last message again."""
    db, command = request.db, request.message
    last = snapshots.find_last_message(db, request.conversation.id, command.sender)
    if not (last and last.data):  # /forget erases the data
        raise UserError("I have no message of yours to run again here.")
    if inbox.is_unfinished(db, last.id):
        raise UserError("Your last message is not finished yet. Let it end, or /stop it first.")
    first, *fragments = (
        replace(
            message,
            ref=f"{command.ref}:retry:{index}",
            message=command.message,
            sent_at=time.time(),
            fragment=False,
        )
        for index, message in enumerate(load_messages(db, last))
    )
    if prompt := intake.enqueue_request(replace(request, message=first)):
        author = {"sender": prompt.sender, "actor": prompt.actor, "owner": prompt.owner}
        for fragment in fragments:
            data = INCOMING_ADAPTER.dump_python(fragment, mode="json")
            columns = {"text": fragment.text, "data": data, "merged_into": prompt.id}
            inbox.add_prompt(db, "message", prompt.conversation, state="done", **author, **columns)
