"""Whether a project's commands run in the sandbox. An owner's choice is stored as a grant."""

from pathlib import Path

from bridge import protected_paths
from bridge.core.runtime import Bridge
from bridge.domain.conversations import Conversation
from config.address import Address
from config.filesystem import is_inside
from config.settings import Settings
from stores import audit, grants, projects
from stores.database import Database

ENABLED, DISABLED = "sandbox", "no sandbox"  # the kinds of grant
_LABELS = {ENABLED: "any command, in the sandbox", DISABLED: "no sandbox"}


def is_enabled(bridge: Bridge, conversation: Conversation) -> bool:
    return is_enabled_in(bridge.db, bridge.settings, conversation.project)


def is_enabled_in(db: Database, settings: Settings, directory: Path) -> bool:
    """A project inside a sandboxed one is sandboxed too, since those commands can write to it."""
    if protected_paths.is_home_or_ancestor(directory):
        return False
    project = projects.get_main_project(db, directory)
    choices = {
        grant.project: grant.kind
        for grant in grants.list_grants_by_kind(db, *_LABELS)
        if grant.project and is_inside(project, grant.project)
    }
    nearest = max(choices, key=lambda path: len(path.parts), default=None)
    return choices[nearest] == ENABLED if nearest else settings.sandbox


def store_choice(
    db: Database,
    settings: Settings,
    directory: Path,
    actor: str,
    sender: Address | None,
    *,
    enabled: bool,
) -> None:
    project, kind = projects.get_main_project(db, directory), ENABLED if enabled else DISABLED
    with db.open_transaction():
        for grant in grants.list_grants_by_kind(db, *_LABELS):
            if grant.project == project:
                grants.revoke_grant(db, grant.id)
        if enabled or is_enabled_in(db, settings, directory):
            grants.add_grant(
                db, kind=kind, label=_LABELS[kind], project=project, actor=actor, sender=sender
            )
        event = "granted" if enabled else "revoked"
        audit.record_event(db, event, actor, None, None, f"{_LABELS[ENABLED]}, in {project}")
