"""The /get, /voice and /endpoll commands."""

from bridge.core.commands import Request, declare_command
from bridge.features.media import sharing, text_to_speech
from config.errors import UserError
from stores import conversations, polls


@declare_command("get", "Projects", "<path>")
async def send_project_file(request: Request) -> None:
    """Send me a file from the project."""
    if not request.argument:
        raise UserError("Say which file, such as /get docs/plan.md")
    file = await sharing.prepare_upload(request.bridge, request.conversation, request.argument)
    request.send_reply("", file=file)


@declare_command("voice", "Conversation", "on|off", audience="owner anywhere")
def set_voice_mode(request: Request) -> None:
    """Speak the answers too."""
    conversation, choice = request.conversation, request.argument.lower()
    if choice not in ("on", "off"):
        current, opposite = ("on", "off") if conversation.voice else ("off", "on")
        request.send_reply(t"Spoken answers are {current}. /voice {opposite} changes that.")
        return
    if choice == "on":
        text_to_speech.check_setup(request.bridge.settings)
    conversations.update_conversation(request.db, conversation.id, voice=choice == "on")
    request.send_reply(
        "I'll speak my answers too." if choice == "on" else "I'll answer in text only."
    )


@declare_command("endpoll", "Conversation", audience="owner anywhere")
def end_poll(request: Request) -> None:
    """Close Claude's poll now, and count the votes."""
    if not polls.mark_polls_due(request.db, request.message.address):
        raise UserError("No poll is open here.")
    request.send_reply("Counting the votes.")
