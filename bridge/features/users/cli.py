"""The `pair`, `bindings` and `unpair` subcommands."""

__lazy_modules__ = ["bridge.cli.pairing_code", "stores", "stores.bindings", "stores.database"]

import sys
from datetime import datetime

import click

from bridge.cli import open_database
from bridge.cli.pairing_code import print_pairing_code
from config.errors import UserError
from stores import bindings
from stores.bindings import DEFAULT_OWNER
from stores.database import Database


@click.command("pair")
@click.argument("name", required=False)
@click.option("--member", is_flag=True, help="Someone who may talk, but not approve.")
@click.option("--me", "is_me", is_flag=True, help="Another device or account of your own.")
def pair_account(name: str | None, member: bool, is_me: bool) -> None:
    """Print a code that pairs an account, good for 5 minutes.

    Give --me for your own account, or a NAME for another person. Accounts paired under one
    NAME are one person, with one memory.
    """
    from bridge.core import pairing

    db = open_database()
    if member and name in (None, DEFAULT_OWNER):
        raise UserError("Give the member a name: turnbridge pair --member NAME")
    if is_me and name:
        raise click.UsageError("Give either --me or a NAME.")
    name = name or (DEFAULT_OWNER if is_me or not _has_owner(db) else _prompt_for_name())
    pairing.validate_user_name(db, name, "member" if member else "owner")
    print_pairing_code(db, name, member)


def _has_owner(db: Database) -> bool:
    from config import loading

    is_paired = any(
        binding.is_owner and not binding.local for binding in bindings.list_bindings(db)
    )
    return is_paired or bool(loading.load_settings(db.home).allowlisted_owners)


def _prompt_for_name() -> str:
    if not sys.stdin.isatty():
        raise UserError(
            "An owner is paired already, so say who this code is for:\n"
            "  turnbridge pair --me            your other device, with your notes and rights\n"
            "  turnbridge pair NAME            another person, as an owner\n"
            "  turnbridge pair --member NAME   another person, who may talk but not approve"
        )
    if click.confirm("Is this your own device, to share your notes and rights?", default=None):
        return DEFAULT_OWNER
    return str(click.prompt("The other owner's name (for a member, run it with --member NAME)"))


@click.command("bindings")
def list_bindings() -> None:
    """List who is let in."""
    from bridge.markup import escape_invisible

    all_bindings = bindings.list_bindings(open_database())
    if all_bindings:
        click.echo(f"{'ID':<24} {'NAME':<12} {'ROLE':<7} ACCOUNT", err=True)
    for binding in all_bindings:
        auth_method = (
            "ALLOWED_CHAT_IDS" if binding.listed else "this terminal" if binding.local else "a code"
        )
        created_at = datetime.fromtimestamp(binding.created).astimezone()
        columns = (
            f"{binding.sender!s:<24} {binding.user_name:<12} {binding.role:<7} "
            f"{escape_invisible(binding.name)}"
        )
        click.echo(f"{columns} (by {auth_method}, since {created_at:%Y-%m-%d})")
    if not all_bindings:
        click.echo("Nobody is paired. Run: turnbridge pair")


@click.command("unpair")
@click.argument("who")
def unpair_account(who: str) -> None:
    """Revoke an account at once, with its queued work and its grants.

    WHO is an ID from `turnbridge bindings`, or a NAME, for all of that person's accounts.
    """
    from bridge.core import pairing

    db = open_database()
    remote_bindings = (binding for binding in bindings.list_bindings(db) if not binding.local)
    matches = [
        binding
        for binding in remote_bindings
        if who in (str(binding.sender), binding.sender.id, binding.user_name)
    ]
    if not matches:
        raise UserError(f"Nobody is paired as {who}. Give an ID or NAME from: turnbridge bindings")
    for binding in matches:
        pairing.revoke_binding(db, binding.sender, "listed")
        pairing.revoke_binding(db, binding.sender, "paired")
        click.echo(f"Unpaired {binding.sender}.")
        if binding.listed:
            click.echo("Remove it from ALLOWED_CHAT_IDS too, or the next start lets it in again.")
