"""The /login and /logout commands."""

from adapters.contract import Button
from bridge.core import pairing
from bridge.core.commands import Request, declare_command
from bridge.core.router import send_welcome
from config.errors import UserError


@declare_command("login", "Access", "CODE", audience="anyone")
def handle_login(request: Request) -> None:
    """Pair with a code from `turnbridge pair`, in a private chat."""
    if user := pairing.redeem_code(request.db, request.message):
        request.user = user
        send_welcome(request)
    else:
        text = "You're already paired. Write me a message, or see /help."
        if request.user.is_owner:
            text += "\n\nTo log Claude in to your account, run `turnbridge login` on the computer."
        request.send_reply(text)


handle_start = declare_command("start", None, audience="anyone")(handle_login.handler)


@declare_command("logout", "Access", audience="anyone")
def handle_logout(request: Request) -> None:
    """Unpair this account. It asks first."""
    user, sender = request.user, request.message.sender
    is_confirmed = request.message.tapped and request.argument == sender.id
    if not (is_confirmed or user.listed or user.local):
        if request.message.tapped:
            raise UserError("That button is for the person who asked.")
        request.send_reply(
            "Unpair this account? Its queued work and its grants end, "
            "and coming back takes a new code from the computer.",
            [[Button("Log out", f"/logout {sender.id}")]],
        )
        return
    remaining_binding = pairing.revoke_binding(request.db, sender)
    if not remaining_binding:
        request.reply_in_place(
            "You're logged out. To come back, get a new code from `turnbridge pair`."
        )
    elif remaining_binding.listed:
        request.send_reply(
            "Your id is in `ALLOWED_CHAT_IDS`, so your access remains until it is removed."
        )
    else:
        request.send_reply("Whoever has this terminal is always let in.")
