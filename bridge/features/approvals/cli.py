"""The `audit` subcommand."""

__lazy_modules__ = ["bridge.markup", "stores"]

import json
from dataclasses import asdict
from datetime import datetime

import click

from bridge.cli import open_database
from bridge.markup import escape_invisible
from config.redaction import redact_secrets
from stores import audit


@click.command("audit")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
@click.option("--last", type=click.IntRange(1), help="Only so many of the newest entries.")
def print_audit(as_json: bool, last: int | None) -> None:
    """Print every request, decision and use of a grant."""
    from config import loading

    db = open_database()
    loading.load_settings(db.home)  # registers the secrets with the redactor
    entries = audit.list_latest_entries(db, last or -1)
    for entry in entries:
        timestamp = datetime.fromtimestamp(entry.at).astimezone().isoformat(timespec="seconds")
        if as_json:
            fields = asdict(entry) | {"at": timestamp}
            fields["folder"] = fields.pop("directory")  # the documented key
            line = json.dumps(fields, default=str)
        else:
            tool_call = (
                f"{entry.tool} {json.dumps(entry.input, ensure_ascii=False)}" if entry.tool else ""
            )
            location = f" in {entry.directory}" if entry.directory else ""
            detail = (
                f" ({entry.detail})"
                if entry.detail and not (tool_call and entry.event == "requested")
                else ""
            )
            detail += f" ({entry.requester} asked: {entry.request})" if entry.request else ""
            line = escape_invisible(
                f"{timestamp}  {entry.event:<9} {entry.actor}  {tool_call}{location}{detail}"
            )
        click.echo(redact_secrets(line))
    if not (entries or as_json):
        click.echo("Nothing has been asked or decided yet.")
