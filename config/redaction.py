"""Redacts secrets from all of the bridge's output, including logs.

It matches exact values (the bridge's secrets, and those in a project's `.env`) and known key
formats. There is no entropy heuristic, since that would corrupt hashes, ids and code.
"""

import errno
import io
import json
import os
import re
import stat
import string
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from pathlib import Path

from dotenv import dotenv_values

from config import filesystem, secret_files

MAX_DOTENV_LENGTH = 10_000_000
_CONVENTIONAL_DOTENV_NAMES = (
    *(".env", ".envrc", ".dev.vars"),
    *(f".env.{stage}" for stage in ("local", "development", "test", "staging", "production")),
)
# With these, Claude cannot read the file either.
_UNREADABLE_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM)
_MIN_SECRET_LENGTH = 8
_KEY_PLACEHOLDER = "[redacted key]"
_KEY_CHARACTERS = string.ascii_letters + string.digits + string.punctuation
# Each key format's literal prefix, and the pattern of what follows it.
_KEY_FORMATS = {
    "sk-": r"(?<![\w-]sk-)(?:(?:ant|proj|or|svcacct)-[\w-]{20,}|[A-Za-z0-9]{32,})",
    **{f"gh{kind}_": r"[A-Za-z0-9]{30,}" for kind in "pousr"},
    "github_pat_": r"\w{40,}",
    "glpat-": r"[\w-]{20,}",
    "xox": r"[abeprs]-[A-Za-z0-9-]{10,}",
    "xapp-": r"\d-[A-Za-z0-9-]{10,}",
    "gsk_": r"[A-Za-z0-9]{40,}",
    "hf_": r"[A-Za-z0-9]{30,}",
    "npm_": r"[A-Za-z0-9]{36}",
    "tbwh_": r"[0-9a-f]{64}",  # a webhook's secret
    **dict.fromkeys(("sk_live_", "rk_live_"), r"[A-Za-z0-9]{20,}"),
    **dict.fromkeys(("AKIA", "ASIA"), r"[A-Z0-9]{16}\b"),
    "AIza": r"[\w-]{35}(?![\w+-])",  # not inside base64
    ":AA": r"(?<=\d{6}:AA)[\w-]{30,}",  # a Telegram bot token, after the bot's public id
    "eyJ": r"(?<![\w-]eyJ)[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",
    "-----BEGIN ": r"[A-Z ]{0,20}PRIVATE KEY-----(?:(?:\s|\\n)+(?:\d+\s+|-)?[A-Za-z0-9+/=]{16,})+",
}
SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|PWD|CREDENTIAL|AUTH(?!OR)|SALT|DSN|HOOK", re.I)
_URL_PASSWORD = re.compile(r"://[^\s:/@]*:([^\s@]+)@")
# Values that are not secret despite their variable's name: a path, a bare URL, a common default.
_NON_SECRET_VALUE = re.compile(
    r"(?:/|~|\.\.?/).*|https?://(?:localhost|127\.0\.0\.1)[:/\d]*|https?://[\w.-]+/?"
    r"|postgres(?:ql)?|password|changeme|localhost|development|production|disabled",
    re.IGNORECASE,
)
_SHELL_SYNTAX = re.compile(r"[;&|<>`\n]|\$\(")

_placeholders_by_secret: dict[str, str] = {}  # secret value -> placeholder


def register_secrets(secrets: Mapping[str, str]) -> None:
    for name, value in secrets.items():
        for secret in (value, *_URL_PASSWORD.findall(value)):
            if len(secret) >= _MIN_SECRET_LENGTH:
                # Operators stay visible, so that a "secret" cannot hide a second command.
                operators = "".join(_SHELL_SYNTAX.findall(secret))
                for variant in (secret, json.dumps(secret, ensure_ascii=False)[1:-1]):
                    _placeholders_by_secret[variant] = f"[redacted {name}{operators}]"


def is_secret_variable(name: str, value: str) -> bool:
    """Return whether an environment variable may hold a credential, by its name or its value."""
    has_secret_name = SECRET_NAME.search(name) and not _NON_SECRET_VALUE.fullmatch(value)
    return bool(has_secret_name or _URL_PASSWORD.search(value) or _redact_keys(value) != value)


def register_project_secrets(project: Path) -> None:
    """Register the secrets in the `.env` files of `project`. Unchanged files are not reread.

    Raises OSError if a file that Claude could read may have been missed.
    """
    try:
        names = os.listdir(project)  # noqa: PTH208 (it runs after each tool call, and paths are slow)
    except filesystem.NOT_FOUND_ERRORS:
        return
    except PermissionError:  # a file in an unlistable directory can still be opened by name
        names = list(_CONVENTIONAL_DOTENV_NAMES)
    for file in (project / name for name in names if secret_files.is_dotenv_name(name)):
        try:
            if stat.S_ISREG((status := file.stat()).st_mode):
                _register_file_secrets(file, status.st_mtime_ns, status.st_size)
        except OSError as error:
            if error.errno not in _UNREADABLE_ERRNOS:
                raise


@cache
def _register_file_secrets(file: Path, _mtime_ns: int, _size: int) -> None:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        text = stream.read(MAX_DOTENV_LENGTH)
    if "\0" in text:
        return  # an editor's swap file, or an archive
    values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    for name, value in values.items():
        secrets = _URL_PASSWORD.findall(value or "")
        for secret in [value, *secrets] if SECRET_NAME.search(name) else secrets:
            if secret and not _NON_SECRET_VALUE.fullmatch(secret):
                register_secrets({name: secret})


def redact_secrets(text: str) -> str:
    for secret in sorted(_placeholders_by_secret, key=len, reverse=True):
        text = text.replace(secret, _placeholders_by_secret[secret])
    return _redact_keys(text)


def redact_keeping_lines(text: str) -> str:
    """Like `redact_secrets`, but keep the number of lines, so that line numbers stay valid."""
    for secret in sorted(_placeholders_by_secret, key=len, reverse=True):
        placeholder = _placeholders_by_secret[secret].replace("\n", "")
        text = text.replace(secret, placeholder + "\n" * secret.count("\n"))
    return _redact_keys(text, lambda match: _KEY_PLACEHOLDER + "\n" * match[0].count("\n"))


def redact_partial_text(text: str) -> str:
    """Redact streaming `text`, and drop a suffix that could be the start of a secret."""
    text = redact_secrets(text)
    prefixes = (
        secret[:length]
        for secret in _placeholders_by_secret
        for length in range(1, len(secret))
        if text.endswith(secret[length - 1])
    )
    withheld_length = max((len(prefix) for prefix in prefixes if text.endswith(prefix)), default=0)
    return text[: min(len(text) - withheld_length, len(text.rstrip(_KEY_CHARACTERS)))]


def _redact_keys(
    text: str, placeholder: str | Callable[[re.Match[str]], str] = _KEY_PLACEHOLDER
) -> str:
    pattern = _build_key_pattern(text)
    return re.sub(pattern, placeholder, text, flags=re.ASCII) if pattern else text


@lru_cache(4)  # an answer is redacted for the journal, and again for the outbox
def _build_key_pattern(text: str) -> str:
    """Match only the formats whose prefix is in `text`: a search for all takes 50 ms per MB."""
    return "|".join(
        re.escape(prefix) + rest for prefix, rest in _KEY_FORMATS.items() if prefix in text
    )
