"""Checks the generated reference docs. To regenerate them: python -m tests.test_references"""

import re
from itertools import groupby
from pathlib import Path

import click
import pytest

from bridge.app import build_registry
from bridge.core import commands
from bridge.core.tools import Tool
from bridge.main import main
from config.settings import VARIABLES_BY_SETTING, ChatPolicy, Provider, Settings

ROOT = Path(__file__).parents[1]
GENERATED_MARKER = "<!-- Generated from here on, by: uv run python -m tests.test_references -->\n"


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = ([str(cell).replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def iter_subcommand_rows(group, path="turnbridge"):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from iter_subcommand_rows(command, f"{path} {name}")
        elif not command.hidden:
            arguments = command.collect_usage_pieces(click.Context(command))[1:]
            options = [
                f"[{'|'.join([parameter.opts[-1], *parameter.secondary_opts])}]"
                for parameter in command.params
                if isinstance(parameter, click.Option)
            ]
            yield [
                f"`{' '.join([path, name, *arguments, *options])}`",
                command.get_short_help_str(200),
            ]


def render_command_reference():
    parts, registry = [], build_registry()
    for section, members in groupby(
        commands.list_commands(registry), key=lambda each: each.section
    ):
        rows = [
            [
                f"`{f'/{each.name} {each.usage}'.strip()}`",
                each.summary,
                "yes" if each.audience == "anyone" else "",
            ]
            for each in members
        ]
        parts.append(
            f"## {section}\n\n" + format_table(["Command", "What it does", "Members too"], rows)
        )
    parts.append(
        "## In the terminal\n\n"
        + format_table(["Command", "What it does"], iter_subcommand_rows(main))
    )
    rows = [
        [
            f"`{tool.name}`",
            re.split(r"(?<=\.)\s", tool.description)[0].replace("\n", " "),
            "some calls" if tool.card_condition else "yes" * bool(tool.card),
        ]
        for tool in sorted(registry.get_all(Tool), key=lambda tool: tool.name)
    ]
    parts.append("## Claude's tools\n\n" + format_table(["Tool", "What it does", "Card"], rows))
    return "\n".join(parts)


def render_settings_reference():
    rows = []
    for name, (variable, *aliases) in VARIABLES_BY_SETTING.items():
        field = Settings.model_fields[name]
        value = str(field.default).lower() if isinstance(field.default, bool) else field.default
        default = "" if value in (None, ()) else f"`{value}`"
        alias_note = "".join(f" Also read from `{alias}`." for alias in aliases)
        rows.append([f"`{variable}`", f"`{name}`", default, field.description + alias_note])
    parts = [
        "## All settings\n\n" + format_table(["Variable", "TOML key", "Default", "Meaning"], rows)
    ]
    for title, model in (('`[chats."ID"]`', ChatPolicy), ("`[providers.NAME]`", Provider)):
        rows = [[f"`{name}`", field.description] for name, field in model.model_fields.items()]
        parts.append(f"## {title}\n\n" + format_table(["Key", "Meaning"], rows))
    return "\n".join(parts)


RENDERERS = {"commands.md": render_command_reference, "settings.md": render_settings_reference}


def render_page(name):
    intro = (ROOT / "docs" / name).read_text().partition(GENERATED_MARKER)[0]
    return f"{intro}{GENERATED_MARKER}\n{RENDERERS[name]()}"


@pytest.mark.parametrize("name", RENDERERS)
def test_the_reference_is_current(name):
    assert (ROOT / "docs" / name).read_text() == render_page(name), __doc__


def test_every_internal_docs_link_resolves():
    link_count = 0
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            link_count += 1
            file = page.parent / target if target else page
            assert file.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles]
                assert anchor in slugs, (page.name, target, anchor)
    assert link_count, "the link pattern matched nothing"


if __name__ == "__main__":
    for page in RENDERERS:
        (ROOT / "docs" / page).write_text(render_page(page))
