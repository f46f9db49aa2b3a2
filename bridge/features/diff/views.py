"""The messages of /diff. A button has a path's key, so it never opens another file."""

from dataclasses import dataclass
from string.templatelib import Template
from urllib.parse import urlencode

import anyio

from adapters.contract import Button, Buttons
from bridge import git_changes
from bridge.core.commands import Request
from bridge.core.outbound import spool_file
from bridge.domain.conversations import Conversation
from bridge.git import replace_undecodable
from bridge.git_changes import (
    BRANCH,
    UNCOMMITTED,
    Diff,
    FileChange,
    format_line_counts,
    sum_line_counts,
)
from bridge.markup import (
    escape_invisible,
    escape_prose,
    format_code_block,
    format_count,
    join_markdown,
    truncate_text,
)
from config.errors import UserError
from config.redaction import redact_secrets

PAGE_SIZE = 10
MAX_PART_CHARACTERS = 2800  # with a heading, it fits one Telegram message
MAX_INLINE_LINES = 40  # a change this small is shown below its list
MAX_LABEL_CHARACTERS = 28
MAX_SCOPE_CHARACTERS = 20  # in a button, whose command has at most 64 bytes


@dataclass(frozen=True)
class DiffView:
    request: Request
    conversation: Conversation
    diff: Diff
    replaces_message: bool  # False for /diff itself, whose button may be on a card that must stay

    async def show_path(self, path: str, index: int = 0, *, shows_folded: bool = False) -> None:
        """Show part `index` of a file's patch, or page `index` of a directory's files."""
        files = self.diff.select_files(path)
        if not files and not (self.diff.denied_count and not path):
            await self._show_no_changes(path)
        elif path and not path.endswith("/"):
            await self._show_file(files[0], index)
        else:
            await self._show_list(path, files, index, shows_folded)

    async def send_patch(self, path: str) -> None:
        bridge, files = self.request.bridge, self.diff.select_files(path)
        if not (patch := (await self.diff.read_annotated_patch(files)).encode()):
            raise UserError("Those changes are gone. Send /diff again.")
        max_bytes = bridge.channels[self.request.message.address.channel].max_upload_bytes
        if len(patch) > max_bytes:
            raise UserError(
                f"That patch is over {max_bytes // 10**6} MB. Choose a part: /diff PATH"
            )
        file = await anyio.to_thread.run_sync(spool_file, bridge.home, "changes.diff", patch)
        self.request.send_reply(self._format_heading(path), file=file)

    def send_dashboard_link(self, path: str) -> None:
        settings = self.request.bridge.settings
        origin = settings.web_url or f"http://127.0.0.1:{settings.web_port}"
        self.request.send_reply(
            t"{origin + self._get_dashboard_path(path)}\n\n"
            t"It opens in a browser that `turnbridge web` has logged in."
        )

    async def _show_no_changes(self, path: str) -> None:
        location = t" in {replace_undecodable(path.rstrip('/')):code}" if path else t""
        if self.diff.scope != UNCOMMITTED:
            self._send_message(t"{self._format_heading('')}\nNo file has changed{location}.", [])
            return
        buttons = []
        if commit := await git_changes.find_commit(self.diff.git, "HEAD"):
            label = f"Last commit: {truncate_text(escape_prose(commit.subject), 40)}"
            buttons.append([self._build_button(label, scope=commit.id)])
            buttons.append([self._build_button("Whole branch", scope=BRANCH)])
        self._send_message(t"Nothing has changed{location} since the last commit.", buttons)

    async def _show_list(
        self, path: str, files: list[FileChange], page_index: int, shows_folded: bool
    ) -> None:
        folded = [file for file in files if file.is_generated]
        unfolded = [file for file in files if not file.is_generated]
        shows_folded = shows_folded and bool(folded)
        listed, action = (folded, "folded") if shows_folded else (unfolded, "list")
        page_count = max(1, -(-len(listed) // PAGE_SIZE))
        page_index = min(page_index, page_count - 1)
        start = page_index * PAGE_SIZE
        lines: list[Template | str] = []
        rows: list[list[Button]] = []
        for number, file in enumerate(listed[start : start + PAGE_SIZE], start + 1):
            lines.append(t"{number}. {_describe_file(file)}")
            if not file.omission_reason:
                rows.append(
                    [self._build_button(f"{number}. {_format_label(file)}", path=file.name)]
                )
        rows.append(self._build_pager(action, path, page_index, page_count))
        footnotes = [f"Page {page_index + 1} of {page_count}." if page_count > 1 else ""]
        if shows_folded:
            rows.append([self._build_button("Other files", path=path)])
        elif folded:
            names = ", ".join(_format_label(file) for file in folded[:3]) + ", …" * bool(folded[3:])
            footnotes.append(f"Folded: {names} ({format_line_counts(folded)}).")
            label = format_count(len(folded), "generated file")
            rows.append([self._build_button(label, "folded", path)])
        if self.diff.denied_count and not path:
            footnotes.append(f"Left out: {format_count(self.diff.denied_count, 'protected file')}.")
        rows.append([self._build_button("As a file", "patch", path), *self._link_dashboard(path)])
        commit = self.diff.commit
        blocks: list[Template | str] = [
            t"{self._format_heading(path)}\n"
            t"{format_count(len(files), 'file')}, {format_line_counts(files)}",
            truncate_text(commit.body, 500) if commit and not page_index else "",
            join_markdown("\n", lines),
            join_markdown("\n", footnotes),
        ]
        if page_count == 1 and sum(sum_line_counts(listed)) <= MAX_INLINE_LINES:
            patch = await self.diff.read_patch(listed)
            if 0 < len(patch) <= MAX_PART_CHARACTERS:
                blocks.append(format_code_block(_normalize_newlines(patch), "diff"))
        self._send_message(join_markdown("\n\n", blocks), rows)

    async def _show_file(self, file: FileChange, part_index: int) -> None:
        parts = await anyio.to_thread.run_sync(_split_patch, await self.diff.read_hunks(file))
        part_index = min(part_index, len(parts) - 1)
        lines: list[Template | str] = [self._format_heading(""), _describe_file(file)]
        if len(parts) > 1:
            lines.append(f"Part {part_index + 1} of {len(parts)}")
        if parts:
            lines.append(format_code_block(parts[part_index], "diff"))
        siblings = [each for each in self.diff.files if each.is_generated == file.is_generated]
        file_index = siblings.index(file)
        action = "folded" if file.is_generated else "list"
        navigation = [self._build_button("All files", action, index=file_index // PAGE_SIZE)]
        if following := next((f for f in siblings[file_index + 1 :] if f.line_counts), None):
            navigation.append(self._build_button("Next file", path=following.name))
        exports = self._link_dashboard(file.name)
        if len(parts) > 1 and not file.is_staged_only:
            exports.insert(0, self._build_button("As a file", "patch", file.name))
        pager = self._build_pager("list", file.name, part_index, len(parts))
        self._send_message(join_markdown("\n", lines), [pager, navigation, exports])

    def _format_heading(self, path: str) -> Template:
        diff = self.diff
        location = t" in {replace_undecodable(path):code}" if path else t""
        if diff.commit:
            subject = truncate_text(diff.commit.subject, 200)
            return t"**Commit** {diff.commit.id[:7]:code}{location}: {subject}"
        if diff.default_branch:
            end = t"" if diff.scope == BRANCH else t" up to {diff.branch:code}"
            return t"**All changes since** {diff.default_branch:code}{end}{location}"
        return t"**Uncommitted changes**{location}"

    def _build_pager(self, action: str, path: str, index: int, count: int) -> list[Button]:
        return [
            self._build_button(label, action, path, target_index)
            for label, target_index in (("‹ Previous", index - 1), ("More ›", index + 1))
            if 0 <= target_index < count
        ]

    def _build_button(
        self, label: str, action: str = "list", path: str = "", index: int = 0, scope: str = ""
    ) -> Button:
        scope = (scope or self.diff.scope)[:MAX_SCOPE_CHARACTERS]
        path_key = self.diff.get_path_key(path)
        return Button(
            label, f"/diffview {self.conversation.id} {scope} {action} {path_key} {index}"
        )

    def _link_dashboard(self, path: str) -> list[Button]:
        bridge = self.request.bridge
        if not bridge.settings.web_port:
            return []
        button = self._build_button("Dashboard", "link", path)
        supports_web_apps = bridge.channels[self.request.message.address.channel].supports_web_apps
        if not (
            bridge.settings.web_url and supports_web_apps and self.request.chat_access == "direct"
        ):
            return [button]
        query = urlencode({"next": self._get_dashboard_path(path)})
        return [Button(button.label, button.command, f"{bridge.settings.web_url}/login?{query}")]

    def _get_dashboard_path(self, path: str) -> str:
        query = f"?path={self.diff.get_path_key(path)}" if path else ""
        return f"/conversations/{self.conversation.id}/diff/{self.diff.scope}{query}"

    def _send_message(self, text: Template | str, rows: Buttons) -> None:
        send = self.request.reply_in_place if self.replaces_message else self.request.send_reply
        send(text, [row for row in rows if row])


def _describe_file(file: FileChange) -> Template:
    status = "" if file.status == "modified" else file.status
    counts = format_line_counts([file]) if file.line_count else ""
    details = ", ".join(filter(None, (counts, status, *file.notes)))
    return t"{_shorten_name(file.title, 150):code} {details}"


def _format_label(file: FileChange) -> str:
    name = replace_undecodable(file.name).rpartition("/")[2]
    return " ".join(escape_invisible(_shorten_name(name, MAX_LABEL_CHARACTERS)).split())


def _shorten_name(name: str, limit: int) -> str:
    name = redact_secrets(name)
    return name if len(name) <= limit else f"…{name[1 - limit :]}"


def _normalize_newlines(patch: str) -> str:
    return patch.replace("\r\n", "\n").removesuffix("\n")


def _split_patch(patch: str) -> list[str]:
    """Split between lines where possible. Redact first: half of a secret would not match."""
    text, parts, start = escape_prose(_normalize_newlines(redact_secrets(patch))), [], 0
    while len(text) - start > MAX_PART_CHARACTERS:
        limit = start + MAX_PART_CHARACTERS
        newline_index = text.rfind("\n", start + MAX_PART_CHARACTERS // 2, limit)
        parts.append(text[start : limit if newline_index < 0 else newline_index])
        start = limit if newline_index < 0 else newline_index + 1
    return [*parts, text[start:]] if text else []
