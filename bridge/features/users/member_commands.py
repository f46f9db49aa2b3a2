"""The /invite and /members commands."""

import re
from string.templatelib import Template

from adapters.contract import Button, arrange_buttons
from bridge import challenges, clock
from bridge.core import pairing
from bridge.core.commands import Request, declare_command
from bridge.features.usage import member_caps
from bridge.markup import Markdown, format_dollars, join_markdown
from config.errors import UserError
from stores import audit, bindings, codes
from stores.binding_store import SqliteBindingStore
from stores.bindings import Binding

MAX_OPEN_INVITATIONS = 20
MAX_BUTTON_COUNT = 60  # Telegram allows 100 on a message
TOKEN_PREFIX_LENGTH = 8  # identifies an invitation in a button
MEMBERS_USAGE = "Send /members, /members remove NAME, or /members cap NAME DOLLARS."


@declare_command("invite", "Access", "[NAME]", audience="owner anywhere")
def invite_member(request: Request) -> None:
    """Make a one-time link that lets a member in, good for a day."""
    db, user_name, sender = request.db, request.argument, request.message.sender
    if bindings.is_owner_name(db, user_name):
        raise UserError(f"{user_name} is or was an owner's name. Pick another.")
    if user_name:
        pairing.validate_user_name(db, user_name, "member")
    if len(codes.list_invitations(db)) >= MAX_OPEN_INVITATIONS:
        raise UserError(f"{MAX_OPEN_INVITATIONS} invitations are open. Cancel one in /members.")
    invitation = challenges.issue_invitation(user_name, sender, SqliteBindingStore(db))
    if link_prefix := request.bridge.channels[sender.channel].pairing_link_prefix:
        link = link_prefix + invitation.token
        instruction = t"Pass this link on:\n\n[{link}]({Markdown(link)})"
    else:
        instruction = t"Have them send me this in private:\n\n{f'/login {invitation.token}':code}"
    expiry = clock.format_time(db, request.user.user_name, invitation.expires)
    cap = format_dollars(member_caps.get_cap(request.bridge, user_name))
    role = (
        t"another account of **{user_name}**" if bindings.is_member(db, user_name) else "a member"
    )
    request.reply_privately(
        t"{instruction}\n\nIt lets one person in as {role}, until {expiry}. "
        t"They may spend {cap} a day, and an owner approves what I do for them. See /members."
    )


@declare_command("members", "Access", "[remove NAME|cap NAME DOLLARS]", audience="owner anywhere")
def manage_members(request: Request) -> None:
    """List the members and open invitations, remove a member, or set a daily cap."""
    action, _, argument = " ".join(request.argument.split()).partition(" ")
    match action.lower():
        case "":
            _list_members(request)
        case "remove" if argument:
            _confirm_removal(request, _find_accounts(request, argument))
        case "unpair" if request.message.tapped:
            _remove_member(request, _find_accounts(request, argument))
        case "cancel" if request.message.tapped:
            for invitation in codes.list_invitations(request.db):
                if invitation.token[:TOKEN_PREFIX_LENGTH] == argument:
                    codes.delete_code(request.db, invitation)
            _list_members(request)
        case "cap" if " " in argument:
            name, _, amount = argument.rpartition(" ")
            _set_cap(request, _find_accounts(request, name)[0].user_name, amount)
        case _:
            raise UserError(MEMBERS_USAGE)


def _find_accounts(request: Request, name_or_id: str) -> list[Binding]:
    """Return all accounts of the member that has the name, or an account with the id."""
    members = [each for each in bindings.list_bindings(request.db) if not each.is_owner]
    names = [each.user_name for each in members if name_or_id in (each.user_name, str(each.sender))]
    names += [each.user_name for each in members if each.user_name.lower() == name_or_id.lower()]
    if not names:
        raise UserError("No member has that name. See /members.")
    return [each for each in members if each.user_name == names[0]]


def _list_members(request: Request, notice: Template | str = "") -> None:
    db, viewer = request.db, request.user.user_name
    accounts_by_name: dict[str, list[Binding]] = {}
    for binding in bindings.list_bindings(db):
        if not binding.is_owner:
            accounts_by_name.setdefault(binding.user_name, []).append(binding)
    lines, buttons = [], []
    for name, accounts in accounts_by_name.items():
        cost = format_dollars(member_caps.get_cost_today(db, name))
        cap = format_dollars(member_caps.get_cap(request.bridge, name))
        account_names = ", ".join(account.name for account in accounts)
        lines.append(t"- **{name}** ({account_names}): {cost} of {cap} today")
        buttons.append(Button(f"Remove {name}", f"/members remove {accounts[0].sender}"))
    for number, invitation in enumerate(codes.list_invitations(db), 1):
        invitee = t" for **{invitation.owner}**" if invitation.owner else t""
        expiry = clock.format_time(db, viewer, invitation.expires)
        lines.append(t"- Invitation {number}{invitee}, open until {expiry}")
        command = f"/members cancel {invitation.token[:TOKEN_PREFIX_LENGTH]}"
        buttons.append(Button(f"Cancel invitation {number}", command))
    listing = join_markdown("\n", lines) or "There are no members."
    hint = t"To add one: /invite. To change a cap: `/members cap NAME DOLLARS`"
    text = join_markdown("\n\n", [notice, listing, hint])
    _send_reply(request, text, buttons[-MAX_BUTTON_COUNT:])


def _confirm_removal(request: Request, accounts: list[Binding]) -> None:
    name = accounts[0].user_name
    question = t"Remove **{name}**? Their queued work and open cards end, and I stop answering."
    confirm = Button(f"Remove {name}", f"/members unpair {accounts[0].sender}", style="danger")
    _send_reply(request, question, [confirm, Button("Keep", "/members")])


def _remove_member(request: Request, accounts: list[Binding]) -> None:
    db, name = request.db, accounts[0].user_name
    for account in accounts:
        pairing.revoke_binding(db, account.sender)
    for invitation in codes.list_invitations(db):
        if invitation.owner == name:
            codes.delete_code(db, invitation)
    member_caps.set_cap(db, name, None)
    audit.record_event(db, "revoked", request.actor, None, None, f"the access of the member {name}")
    _list_members(request, t"Removed **{name}**.")


def _set_cap(request: Request, name: str, amount: str) -> None:
    dollars = re.fullmatch(r"\$?([0-9]{1,6}(?:\.[0-9]{1,2})?)", amount)
    if not (dollars or amount.lower() == "default"):
        raise UserError("Give the cap in dollars, such as 10 or 2.50, or the word default.")
    member_caps.set_cap(request.db, name, float(dollars[1]) if dollars else None)
    cap = format_dollars(member_caps.get_cap(request.bridge, name))
    _send_reply(request, t"**{name}** may now spend {cap} a day.", [])


def _send_reply(request: Request, text: Template | str, buttons: list[Button]) -> None:
    send = request.reply_in_place if request.chat_access == "direct" else request.reply_privately
    send(text, arrange_buttons(buttons, 2))
