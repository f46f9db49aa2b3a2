"""The `project` subcommands: `add`, `list` and `remove`."""

__lazy_modules__ = ["stores", "stores.bindings"]

from contextlib import suppress
from pathlib import Path

import click

from bridge.cli import open_database
from config.errors import UserError
from config.paths import Home
from stores import projects
from stores.bindings import DEFAULT_OWNER


@click.group("project")
def project_group() -> None:
    """Add, list and remove the folders that chats can work in."""


@project_group.command("add")
@click.argument("folder", default=".")
@click.option("--yes", is_flag=True, help="Trust it without being asked.")
def add_project(folder: str, yes: bool) -> None:
    """Show what FOLDER would start, and then trust it as a project."""
    from bridge.features.projects import catalog, trust
    from bridge.markup import escape_invisible
    from config import loading, redaction

    db, settings = open_database(), loading.load_settings(Home.from_environment())
    candidate = catalog.build_candidate(db, settings, folder, Path.cwd())
    scan_report = trust.scan_directory(candidate.path)
    findings = (
        f"{trust.FINDINGS_WARNING}\n\n{scan_report}\n" if scan_report else trust.NO_FINDINGS_MESSAGE
    )
    click.echo(
        escape_invisible(
            redaction.redact_secrets(f"Claude may read and edit {candidate.path}.\n{findings}")
        )
    )
    if not yes:
        click.confirm("Trust it?", abort=True)
    catalog.add_project(db, candidate)
    click.echo(f"Added {candidate.name}. In a chat, send: /switch {candidate.name}")


@project_group.command("list")
def list_projects() -> None:
    """List the projects, and what each is doing."""
    from bridge.features.projects import catalog, project_status
    from config import loading

    db = open_database()
    known_projects = catalog.list_projects(db, loading.load_settings(db.home))
    statuses = project_status.describe_projects(
        db,
        DEFAULT_OWNER,
        [entry.path for entry in known_projects],
        projects.list_owner_conversations(db),
    )
    name_width, status_width = (
        max(len(entry.name) for entry in known_projects),
        max(map(len, statuses.values())),
    )
    for entry in known_projects:
        click.echo(
            f"{entry.name:<{name_width}}  {statuses[entry.path]:<{status_width}}  {entry.path}"
        )


@project_group.command("remove")
@click.argument("name")
def remove_project(name: str) -> None:
    """Stop trusting a project. Its files and sessions stay."""
    import anyio

    from bridge.features.projects import catalog, worktrees
    from config import loading

    db, settings = open_database(), loading.load_settings(Home.from_environment())
    target = catalog.find_project(catalog.list_projects(db, settings), name)
    worktree_paths = {}
    with suppress(UserError):  # the directory is missing, or is not a git repository
        worktree_paths = anyio.run(worktrees.get_paths_by_branch, target.path)
    paused_jobs = catalog.remove_project(db, settings, target, worktree_paths.values())
    click.echo(f"Removed {target.name} and its grants. Nothing in {target.path} was touched.")
    if paused_jobs:
        click.echo(f"Paused its schedules: {', '.join(job.name for job in paused_jobs)}")
