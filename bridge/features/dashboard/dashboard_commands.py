"""The /dashboard command."""

from adapters.contract import Button
from bridge.core.commands import Request, declare_command


@declare_command("dashboard", "Access")
def open_dashboard(request: Request) -> None:
    """Open the dashboard."""
    settings, channel = request.bridge.settings, request.message.address.channel
    if not settings.web_port:
        request.send_reply(
            "The dashboard is off. On the computer, `turnbridge web` says how to turn it on."
        )
    elif not (settings.web_url and request.bridge.channels[channel].supports_web_apps):
        request.send_reply(
            "On the computer, run `turnbridge web` for a login link. "
            "With a public HTTPS address in `TURNBRIDGE_WEB_URL`, it opens inside Telegram too."
        )
    elif request.chat_access != "direct":
        request.send_reply("The dashboard opens only from a private chat, so ask me there.")
    else:
        button = Button("Open the dashboard", "/dashboard", app=f"{settings.web_url}/login")
        request.send_reply(
            "Cards, conversations, schedules, memory, projects and cost.", [[button]]
        )
