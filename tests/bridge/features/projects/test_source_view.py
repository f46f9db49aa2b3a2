"""Files and patches as a page shows them: numbered, redacted, highlighted and in parts."""

import html
import random
import re
import subprocess

import anyio

from bridge.features.projects import source_view
from bridge.features.projects.source_view import parse_file, parse_hunks
from config import redaction

PRIVATE_KEY = "-----BEGIN PRIVATE KEY-----\n" + f"{'QUJD' * 16}\n" * 6
LINES = (
    '"""',
    "def f(a, b):",
    "    return '<b>&amp;'",
    "",
    "@@ -1 +1 @@",
    "-- x",
    "\\ y",
    "# é 漢",
)


async def render_sources(sources, part_index=0):
    return await anyio.to_thread.run_sync(source_view.render_sources, sources, part_index)


def create_patch(tmp_path, old_text, new_text, name="a.py"):
    (tmp_path / "old").write_text(old_text)
    (tmp_path / "new").write_text(new_text)
    command = ("git", "diff", "--no-index", "old", "new")
    patch = subprocess.run(command, cwd=tmp_path, capture_output=True).stdout.decode()
    return parse_hunks(name, patch[patch.index("\n@@") + 1 :], old_text)


def get_text(line):
    return html.unescape(re.sub(r"<[^>]*>", "", str(line.html)))


def list_marked_words(part):
    matches = (m for line in part.lines for m in re.findall(r"<(ins|del)>(.*?)</\1>", line.html))
    return [(tag, re.sub(r"<[^>]*>", "", text)) for tag, text in matches]


async def test_each_line_of_a_random_patch_has_its_files_number_text_and_colours(tmp_path):
    generator, sources = random.Random(0), []
    for _ in range(8):
        old = [generator.choice((*LINES, f"x = {generator.random()}")) for _ in range(40)]
        new = list(old)
        for index in generator.sample(range(30), 3):
            new[index : index + generator.randrange(3)] = [f"{old[index]} + 1"]
        texts = ["\n".join(lines) + generator.choice(("\n", "\nend")) for lines in (old, new)]
        sources += [create_patch(tmp_path, *texts), *(parse_file("a.py", text) for text in texts)]
    parts = await render_sources(sources)

    def list_classes(line):
        spans = re.findall(r'<span class="(.*?)">(.*?)</span>', str(line.html))
        return [(name, character) for name, text in spans for character in html.unescape(text)]

    for index in range(0, len(parts), 3):
        patch, old_file, new_file = parts[index : index + 3]
        assert list(map(get_text, new_file.lines)) == [x.text for x in sources[index + 2].lines]
        for line in filter(lambda line: line.number, patch.lines):
            expected = (old_file if line.sign == "-" else new_file).lines[line.number - 1]
            assert get_text(line) == get_text(expected)
            assert list_classes(line) == list_classes(expected)


async def test_changed_words_are_marked_in_the_lines_that_replace_each_other(tmp_path):
    cases = {
        ("total = price * count\n", "# unrelated\ntotal = price * quantity + 1\n"): [
            ("del", "count"),
            ("ins", "quantity + 1"),
        ],
        ("one two three\n", "four five six\n"): [],
        ("今天天气很好\n", "今天天气不好\n"): [("del", "很"), ("ins", "不")],
        ("if a:\n  b()\n", "if a:\n    b()\n"): [("del", "  "), ("ins", "    ")],
        ("a = b + c + d + e\r\n", "a = b + c + d + e\n"): [("del", "&lt;U+000D&gt;")],
        ("a = 1\r\nb", "a = 2\r\nb"): [("del", "1"), ("ins", "2")],
    }
    parts = await render_sources([create_patch(tmp_path, *texts) for texts in cases])
    assert list(map(list_marked_words, parts)) == list(cases.values())
    assert not any("U+000D" in line.html for line in parts[-1].lines)


async def test_a_secret_is_redacted_across_lines_parts_and_cuts(tmp_path):
    redaction.register_secrets({"TOKEN": "first-line\nsecond-line", "PASSWORD": "hunter2hunter2"})
    long_line = "x" * (source_view.MAX_LINE_CHARACTERS - 7) + "hunter2hunter2" + "y" * 50_000
    text = "line\n" * 997 + f"{PRIVATE_KEY}first-line\nsecond-line\n{long_line}\nlast\n"
    sources = [parse_file("a.txt", text), create_patch(tmp_path, text, "", "a.txt")]
    for part in await render_sources(sources, 1):
        shown = "\n".join(map(get_text, part.lines))
        assert not re.search("QUJD|first-line|second-line|hunter", shown)
        assert (part.index, part.count) == (1, 2)
        assert (part.lines[-1].number, part.lines[-1].html) == (text.count("\n"), "last")
        assert part.lines[-2].omitted_count == 50_007


async def test_a_source_past_the_line_limit_is_marked_as_truncated():
    limit = source_view.MAX_SOURCE_LINES
    parts = await render_sources([parse_file("a", "\n" * n) for n in (limit, 20 * limit)], 999)
    assert [(part.lines[-1].number, part.is_truncated) for part in parts] == [
        (limit, False),
        (limit, True),
    ]


async def test_a_slow_lexer_is_interrupted_and_loses_no_text():
    # The lexer scans to the end from each unclosed comment: over a billion steps.
    slow = parse_file("slow.js", f"{'/* ' * 333}\n" * 99)
    slow_part, next_part = await render_sources([slow, parse_file("a.py", "import os")])
    assert not slow_part.is_highlighted
    assert list(map(get_text, slow_part.lines)) == [line.text for line in slow.lines]
    assert next_part.is_highlighted and "syntax-keyword" in next_part.lines[0].html
