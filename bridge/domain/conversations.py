"""A conversation: one chat's Claude session in one project, with its queue of prompts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridge.domain.run_policy import Mode, RunPolicy
from config.address import Address

CHAT = "chat"  # the kind of conversation that messages go to
ARCHIVED = "archived"  # the kind of a former chat, which only finishes its work
PUBLIC = "public"  # the session scope of a public group
GROUP = "group"  # the session scope of the owners in a private group


@dataclass(frozen=True)
class Conversation:
    id: int
    address: Address
    session_scope: str  # who shares its session: PUBLIC, GROUP, `owner:NAME` or `member:NAME`
    owner: str  # the responsible user's name; in a group, the owner who last started a turn
    project: Path
    guest: bool  # a member's or a public group's: it receives no private data
    current: bool  # messages to this address and session scope go here
    kind: str  # CHAT, ARCHIVED, or a feature's kind of child run
    title: str  # shown in place of the project's name; empty for a chat
    session: str | None
    turns: int  # finished in this session
    mode: Mode
    planning: bool
    auto_mode: bool | None  # in `edits` mode; None: the setting decides
    model: str | None  # a model, or a provider's name
    effort: str | None
    budget: float | None  # in dollars; set for unattended runs
    mirror: bool
    voice: bool
    context_used: int
    context_window: int
    defaults: dict[str, Any]  # the project, mode and model that the settings last specified
    active: float
    context_session: str | None  # the session that last received the session context
    instructions_key: str | None  # see `core.session_instructions`

    @property
    def is_chat(self) -> bool:
        return self.kind == CHAT

    @property
    def is_unattended(self) -> bool:
        """Whether nobody waits for it, as for a wake. Only such a run has a budget."""
        return self.budget is not None

    @property
    def unprompted_for(self) -> str | None:
        """The user whose quiet hours apply to its messages, if it is an unattended run."""
        return self.owner if self.is_unattended else None

    @property
    def is_shared(self) -> bool:
        """Whether several users can write to it."""
        return self.session_scope in (PUBLIC, GROUP)

    @property
    def member_name(self) -> str | None:
        """The member whose own conversation it is, if any."""
        role, _, user_name = self.session_scope.partition(":")
        return user_name if role == "member" else None

    @property
    def policy(self) -> RunPolicy:
        return RunPolicy(
            self.guest,
            self.mode,
            self.planning,
            self.model,
            self.effort,
            self.budget,
            self.auto_mode,
        )

    @property
    def shown_mode(self) -> str:
        return "plan" if self.planning else "auto" if self.uses_auto_mode(False) else self.mode

    def uses_auto_mode(self, default: bool) -> bool:
        is_chosen = default if self.auto_mode is None else self.auto_mode
        return bool(is_chosen) and self.mode == "edits" and not self.guest

    def can_manage(self, other: Conversation) -> bool:
        """Return whether all readers of this conversation may see and stop the work of `other`."""
        if self.guest:
            return False
        is_direct = self.session_scope != GROUP
        is_same_audience = (other.session_scope, other.address.chat) == (
            self.session_scope,
            self.address.chat,
        )
        return is_same_audience or (is_direct and other.owner == self.owner)


@dataclass(frozen=True)
class ContextNote:
    """Context that Claude receives with the conversation's next prompt."""

    id: int
    text: str


@dataclass(frozen=True)
class ConversationLock:
    """Something other than a turn is using the conversation, so its prompts stay queued."""

    conversation: int
    card: int | None  # the card that shows the lock to the owner
    expires: float | None  # None: it lasts until it is released
