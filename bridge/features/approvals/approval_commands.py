"""Commands for open cards, grants and modes."""

from adapters.contract import Button, arrange_buttons
from bridge import clock
from bridge.core import intake
from bridge.core.cards import card_lifecycle, tool_cards
from bridge.core.commands import Request, declare_command
from bridge.markup import join_markdown, truncate_text
from config.errors import UserError
from stores import cards, conversations, grants, projects

MAX_LISTED_GRANTS = 30
MODE_DESCRIPTIONS = {
    "edits": "Claude edits the project freely, and asks for the rest.",
    "auto": "Claude Code's auto mode decides what would have been an ordinary card.",
    "careful": "Edits need a card too.",
    "plan": "Claude only looks and plans, until you give the go-ahead.",
    "chat": "Claude has no tools.",
}


@declare_command("pending", "Approvals")
def show_open_cards(request: Request) -> None:
    """Show the open cards again."""
    address, user_name = request.message.address, request.user.user_name
    visible_cards = [
        card
        for card in cards.list_open_cards(request.db)
        if card.address == address or (request.chat_access == "direct" and card.owner == user_name)
    ]
    for card in visible_cards:
        card_lifecycle.show_card(request.db, card, address)
    if not visible_cards:
        request.send_reply("No card is open.")


@declare_command("grants", "Approvals")
def list_grants(request: Request) -> None:
    """List timed grants and Always rules, and revoke them."""
    visible_grants = _list_visible_grants(request)
    lines, buttons = [], []
    for number, grant in enumerate(visible_grants[:MAX_LISTED_GRANTS], 1):
        expiry_time = clock.format_time(request.db, request.user.user_name, grant.expires or 0)
        validity = f"until {expiry_time}" if grant.expires else "always"
        scope = t"all projects" if grant.is_global else t"{grant.directory or grant.project:code}"
        lines.append(t"{number}. {truncate_text(grant.label, 80):code} in {scope}, {validity}")
        buttons.append(Button(f"Revoke {number}", f"/revoke {grant.id}"))
    if len(visible_grants) > MAX_LISTED_GRANTS:
        lines.append(
            t"\nAnd {len(visible_grants) - MAX_LISTED_GRANTS} more, which show as you revoke these."
        )
    text = join_markdown("\n", lines) or "Nothing is granted, so I ask each time."
    request.reply_in_place(text, arrange_buttons(buttons, 3))


def _list_visible_grants(request: Request) -> list[grants.Grant]:
    """Return the user's grants in a private chat, and its project's shared ones in a group."""
    active_grants = grants.list_visible_grants(request.db, request.user.user_name)
    if request.chat_access == "direct":
        return active_grants
    directory = request.conversation.project
    scopes = (directory, projects.get_main_project(request.db, directory))
    return [grant for grant in active_grants if grant.project in scopes and grant.job is None]


@declare_command("revoke", None)
def revoke_grant(request: Request) -> None:
    for grant in _list_visible_grants(request):
        if str(grant.id) == request.argument:
            tool_cards.revoke_grant(request.db, grant, request.actor, request.user.user_name)
    list_grants.handler(request)


@declare_command("mode", "Approvals", "|".join(MODE_DESCRIPTIONS), audience="owner anywhere")
def select_mode(request: Request) -> None:
    """Choose how much Claude does without asking."""
    choice = request.argument.lower()
    conversation = request.conversation
    if choice == "auto" and conversation.guest:
        raise UserError("Auto mode is only for chats in which owners alone can write.")
    if choice in MODE_DESCRIPTIONS:
        conversations.set_mode(request.db, conversation.id, "edits" if choice == "auto" else choice)
        if choice in ("edits", "auto"):
            conversations.update_conversation(
                request.db, conversation.id, auto_mode=choice == "auto"
            )
        request.reply_in_place(t"Mode: **{choice}**. {MODE_DESCRIPTIONS[choice]}")
    elif choice:
        raise UserError(
            f"The modes are {', '.join(MODE_DESCRIPTIONS)}. None of them turns the cards off."
        )
    else:
        lines = [t"- {name}: {description}" for name, description in MODE_DESCRIPTIONS.items()]
        buttons = arrange_buttons([Button(name, f"/mode {name}") for name in MODE_DESCRIPTIONS], 3)
        is_auto = conversation.uses_auto_mode(request.bridge.settings.auto_mode)
        mode = "auto" if is_auto and not conversation.planning else conversation.shown_mode
        heading = t"Mode: **{mode}**"
        request.send_reply(join_markdown("\n", [heading, *lines]), buttons)


@declare_command("planning", None, audience="owner anywhere", forwards_input=True)
def start_planning(request: Request) -> None:
    """Handle `/plan [TEXT]`, which is an alias so that a user-defined /plan overrides it."""
    conversations.set_mode(request.db, request.conversation.id, "plan")
    request.send_reply(t"Mode: **plan**. {MODE_DESCRIPTIONS['plan']}")
    intake.enqueue_argument(request)
