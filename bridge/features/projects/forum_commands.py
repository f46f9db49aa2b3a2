"""Commands that create the per-project topics, and rename, close or reopen a topic."""

from adapters.contract import Button, TransientError
from bridge.core.commands import Request, declare_command
from bridge.features.projects import topics
from config.errors import UserError
from config.redaction import redact_secrets
from stores import bindings, forums
from stores.forums import Forum

MAX_TOPIC_NAME_CHARACTERS = 128


@declare_command("forum_setup", "Projects", "[private]", turns_on=True)
def set_up_forum(request: Request) -> None:
    """Make a topic for each project in this chat."""
    db, chat = request.db, request.message.address.chat
    if not request.bridge.channels[chat.channel].supports_topics:
        raise UserError("I can make topics only on Telegram. Here, use /switch.")
    if not topics.is_private(request.bridge, chat):
        if request.bridge.settings.get_chat_policy(chat).visibility:
            raise UserError("The settings make this group public, and topics need a private one.")
        bindings.set_group_visibility(
            db, chat, "private" if request.argument == "private" else "public"
        )
        if request.argument != "private":
            request.send_reply(
                "I'm on here, as in a public group. Topics for your projects need a private one: "
                "everyone in it can then read your projects' work, cards and memory.",
                [[Button("Make it private, with topics", "/forum_setup private")]],
            )
            return
        request.reply_in_place(
            "This group is now private. Everyone in it can read all that I say here."
        )
    forums.upsert_forum(db, Forum(chat, "mend"))


@declare_command("forum_sync", "Projects")
def sync_forum(request: Request) -> None:
    """Make the projects' missing and deleted topics again."""
    chat = request.message.address.chat
    is_forum = any(forum.chat == chat for forum in forums.list_forums(request.db))
    if not (is_forum and topics.is_private(request.bridge, chat)):
        raise UserError("This chat has no project topics yet. Send /forum_setup first.")
    forums.upsert_forum(request.db, Forum(chat, "mend"))


@declare_command("topic", "Projects", "rename NAME|close|reopen")
async def update_topic(request: Request) -> None:
    """Rename, close or reopen this topic."""
    address = request.message.address
    channel = request.bridge.channels[address.channel]
    if not address.topic:
        raise UserError("Send that inside the topic.")
    try:
        match redact_secrets(request.argument).split(maxsplit=1):
            case ["rename", name]:
                if len(name) > MAX_TOPIC_NAME_CHARACTERS:
                    raise UserError(
                        f"A topic's name is {MAX_TOPIC_NAME_CHARACTERS} characters at most."
                    )
                await channel.rename_topic(address, name)
                forums.rename_topic(request.db, address, name)
                request.send_reply(t"This topic is now **{name}**.")
            case ["close" | "reopen"] if request.chat_access == "direct":
                raise UserError("Only a group's topics can be closed and reopened.")
            case ["close"]:
                await channel.set_topic_closed(address, closed=True)
                request.send_reply(
                    "Closed. Its session is kept.", [[Button("Reopen", "/topic reopen")]]
                )
            case ["reopen"]:
                await channel.set_topic_closed(address, closed=False)
                request.reply_in_place("Reopened.")
            case _:
                raise UserError("Send /topic rename NAME, /topic close or /topic reopen.")
    except TransientError as error:
        raise UserError(f"That did not go through ({error}). Try it again shortly.") from None
