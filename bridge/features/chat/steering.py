"""The /now command, which sends Claude a message during a turn."""

import uuid

from bridge.core import intake
from bridge.core.commands import Request, declare_command
from bridge.core.delivery import acknowledge_prompt
from bridge.core.prompt_content import build_content
from bridge.core.runtime import Turn
from bridge.domain.events import Event, MidTurnInputAccepted
from bridge.domain.prompts import Prompt
from config.errors import UserError
from stores import conversations, inbox, journal


@declare_command("now", "Conversation", "TEXT", audience="anyone", forwards_input=True)
def steer_turn(request: Request) -> None:
    """Tell Claude something in the middle of its turn, ahead of the queue."""
    if not request.argument:
        raise UserError("Say what Claude should hear, as in: /now leave the tests alone")
    # Queue it first, so that it still runs if the current turn does not accept it.
    message, prompt = request.message, intake.enqueue_argument(request)
    turn = request.bridge.turns.get(request.conversation.id)
    can_steer = turn and (request.user.is_owner or turn.prompt.sender == message.sender)
    if prompt and turn and can_steer and not message.fragment:
        request.bridge.spawn_task(_send_and_acknowledge_prompt, turn, prompt)


async def _send_and_acknowledge_prompt(turn: Turn, prompt: Prompt) -> None:
    if await _send_mid_turn_input(turn, prompt):
        inbox.update_prompt(turn.db, prompt.id, announced=True)  # suppress the queue notice
        await acknowledge_prompt(turn, prompt)


async def _send_mid_turn_input(turn: Turn, queued_prompt: Prompt) -> bool:
    """Send `queued_prompt` as mid-turn input. It stays queued until Claude accepts it."""
    attempt_id = str(uuid.uuid4())
    content = await build_content(turn.bridge, turn.conversation, queued_prompt, [])

    def complete_accepted_prompt(event: Event) -> None:
        if event == MidTurnInputAccepted(attempt_id):
            with turn.db.open_transaction():
                inbox.transition_prompt(turn.db, queued_prompt.id, "done")
                journal.add_message(turn.db, turn.conversation, queued_prompt, content)

    states = (
        inbox.get_prompt_state(turn.db, turn.prompt.id),
        inbox.get_prompt_state(turn.db, queued_prompt.id),
    )
    accepts_input = turn.is_attended and turn.in_session and states == ("running", "queued")
    model = conversations.get_conversation(turn.db, turn.conversation.id).model
    if not (accepts_input and turn.process and turn.process.launch.model == model):
        return False
    turn.listeners.append(complete_accepted_prompt)
    return await turn.process.send_mid_turn_input(content, attempt_id)
