"""The `web` subcommand, which prints a dashboard login link."""

__lazy_modules__ = ["stores"]

import secrets

import click

from bridge.cli import open_database
from config.errors import UserError
from stores import bindings, logins

LINK_TTL_SECONDS = 300


@click.command("web")
@click.argument("name", required=False)
@click.option("--logout", is_flag=True, help="End every session and link instead.")
def print_login_link(name: str | None, logout: bool) -> None:
    """Print a one-time login link for the dashboard.

    NAME is the owner to log in as, from `turnbridge bindings`. By default it is the first.
    """
    from config import loading

    db = open_database()
    if logout:
        logins.delete_all_logins(db)
        click.echo("Everyone is logged out of the dashboard.")
        return
    if not (port := loading.load_settings(db.home).web_port):
        raise UserError(
            "The dashboard is off. To turn it on, run this and restart the bridge:\n\n"
            "    turnbridge config set web_port 8420"
        )
    owners = [
        binding
        for binding in bindings.list_bindings(db)
        if binding.is_owner and name in (None, binding.user_name)
    ]
    if not owners:
        raise UserError(
            f"No owner is named {name}. See: turnbridge bindings"
            if name
            else "The dashboard is for owners, and none is paired. Run: turnbridge pair"
        )
    if not _is_dashboard_listening(port):
        raise UserError(
            f"The dashboard does not answer on port {port}. Start or restart the bridge. "
            "If another program has that port, choose another web_port."
        )
    code = secrets.token_urlsafe(24)
    logins.add_login(db, "link", code, owners[0].sender, LINK_TTL_SECONDS)
    click.echo(
        f"Open this within 5 minutes. It works once.\n\n    http://127.0.0.1:{port}/login#code={code}\n"
    )


def _is_dashboard_listening(port: int) -> bool:
    """Return whether the dashboard is what listens on `port`, so no other program gets the code."""
    from contextlib import closing
    from http.client import HTTPConnection, HTTPException

    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("HEAD", "/login")
            return connection.getresponse().getheader("Server") == "turnbridge"
    except OSError, HTTPException:
        return False
