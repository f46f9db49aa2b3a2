"""The /codex_setup command."""

import anyio

from adapters.contract import Button
from bridge.core.commands import Request, declare_command, parse_command
from bridge.features.review import codex
from bridge.markup import truncate_text
from config.errors import UserError
from stores import inbox

CODE_TIMEOUT_SECONDS = 60
LOGIN_TIMEOUT_SECONDS = 16 * 60  # Codex's code expires after 15 minutes


@declare_command("codex_setup", "Projects")
async def log_in_to_codex(request: Request) -> None:
    """Log Codex in from the phone, for /review."""
    # Whoever enters the code chooses the account that gets patches.
    if request.chat_access != "direct":
        raise UserError("Anyone here could use the login code, so ask me that in private.")
    if not codex.is_installed():
        raise UserError(
            "Codex is not on the bridge's PATH. On the computer, run: npm install -g @openai/codex"
        )
    if _has_earlier_login(request):
        raise UserError("A Codex login is waiting already. Use its code, or let it expire.")
    is_confirmed = request.message.tapped and request.argument == "again"
    if not is_confirmed and await codex.is_logged_in(request.bridge.home):
        request.send_reply(
            "Codex is logged in, and /review uses it. Logging in again ends that login first.",
            [[Button("Log in again", "/codex_setup again")]],
        )
        return
    timeout = anyio.move_on_after(CODE_TIMEOUT_SECONDS)

    def show_code(url: str, code: str) -> None:
        timeout.deadline = anyio.current_time() + LOGIN_TIMEOUT_SECONDS
        request.reply_in_place(t"Open {url} and enter this code within 15 minutes:\n\n{code:code}")

    failure_reason = "it did not answer in time"
    with timeout:
        try:
            await codex.run_device_login(request.bridge.home, show_code)
        except UserError as error:
            failure_reason = truncate_text(str(error), 300).rstrip(".")
        else:
            request.send_reply("Codex is logged in, and /review uses it from now on.")
            return
    raise UserError(f"Codex is not logged in: {failure_reason}. /codex_setup tries again.")


def _has_earlier_login(request: Request) -> bool:
    running_refs = (
        prompt.data.get("ref")
        for prompt in inbox.list_unfinished_prompts(request.db, None)
        if parse_command(request.bridge.registry, prompt.text)[0] is request.command
    )
    return next(running_refs, request.message.ref) != request.message.ref
