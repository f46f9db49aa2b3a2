"""The /logs command."""

from bridge import clock, logs
from bridge.core.commands import Request, declare_command
from bridge.markup import join_markdown
from config.errors import UserError

MAX_LISTED_ENTRIES = 10


@declare_command("logs", "Access")
def show_error_log(request: Request) -> None:
    """Show the bridge's last warnings and errors."""
    if request.chat_access != "direct":
        raise UserError("The log is about every chat, so ask me for it in private.")
    lines = [
        t"**{clock.format_time(request.db, request.user.user_name, entry.at)}** {entry.text}"
        for entry in logs.list_visible_errors(
            request.db, request.user.user_name, MAX_LISTED_ENTRIES
        )
    ]
    request.send_reply(join_markdown("\n\n", lines) or "No problems have been logged.")
