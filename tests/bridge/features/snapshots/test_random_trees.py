"""Random destructive commands on random trees: an undo restores every byte and mode."""

import os
import random
import shlex

import pytest

from bridge.features.snapshots import capture, restoration
from tests.bridge.features.snapshots.workspace import assert_restored, read_tree

NAMES = ("a", "b", "src", "build", "x y", "-rf", "é", "caf\udce9", "new\nline", ".hidden", "*")
COMMANDS = (
    "rm -rf {0}",
    "rm -rf ./*",
    "find . -type f -name '[ab]' -delete",
    "mv {0} {1}",
    "cp -a {0} {1}",
    "rm -rf {0}; mkdir -p {0}/inner; echo new > {0}/inner/file",
    "rm -rf {0}; echo now a file > {0}",
    "rm -rf {0}; ln -s {outside} {0}",
    "rm -rf {0}; ln -s missing {0}",
    "rm -rf {0}; ln {1} {0}",
    "rm -rf {0}; mkfifo {0}",
    "[ -f {0} ] && echo more >> {0}",
    "[ -f {0} ] && : > {0}",
    "[ -f {0} ] && touch -r {0} {stamp} && printf X | dd of={0} conv=notrunc; touch -r {stamp} {0}",
    "[ -L {0} ] || chmod 000 {0}",
    "[ -L {0} ] || chmod -R a-w {0}",
    "[ -L {0} ] || chmod 4711 {0}",
    "find . -depth ! -type l -exec chmod 000 {{}} +",
    "[ -d {0} ] && echo 'Signature: 8a477f597d28d172789f06886806bc55' > {0}/CACHEDIR.TAG",
    "rm -rf .git",
    "rm -rf .git; git init",
    "git reset --hard HEAD~1",
    "git clean -ffdx",
    "git branch -D topic; git reflog expire --expire=now --all; git gc --prune=now",
    "git add -A; git commit --amend -m rewritten",
    "git checkout -f topic",
    "git stash -u; git stash clear",
    "rm -rf .git/objects/* .git/refs/heads",
)
SEED_COUNT = 14  # the first turns of this many seeds together run every command


def build_tree(generator, directory, depth=0):
    """Fill `directory`, and return the paths below it."""
    paths = []
    for name in generator.sample(NAMES, generator.randint(0 if depth else 4, 6 - depth)):
        paths.append(path := directory / name)
        kind = generator.choice(("file", "file", "file", "directory", "directory", "other"))
        if kind == "directory" and depth < 3:
            path.mkdir()
            paths += build_tree(generator, path, depth + 1)
            path.chmod(generator.choice((0o755, 0o755, 0o700, 0o555, 0o1777)))
        elif kind == "other":
            path.symlink_to(generator.choice((*NAMES, "/nonexistent")))
        else:
            size = generator.choices((0, 1, 300, 2**20 + 1), (3, 3, 20, 1))[0]
            path.write_bytes(generator.randbytes(size))
            path.chmod(generator.choice((0o644, 0o644, 0o600, 0o755, 0o444)))
    return paths


def prepare_project(workspace, generator):
    """Build a random project, and return a function that returns a random script."""
    paths = build_tree(generator, workspace.project)
    if generator.random() < 0.7:
        workspace.run_script(
            "git init; git commit --allow-empty -m zero; echo build > .gitignore; git add -A;"
            "git commit -m first; git checkout -b topic; echo t > t; git add t; git commit -m t;"
            "git checkout main; echo uncommitted >> .gitignore; echo u > untracked;"
            "git init nested; echo n > nested/n"
        )
    (outside := workspace.directory / "outside").mkdir()
    names = [shlex.quote(f"./{path.relative_to(workspace.project)}") for path in paths]
    arguments = {"outside": outside, "stamp": workspace.directory / "stamp"}

    def build_script(*first_commands):
        commands = [*first_commands, *generator.choices(COMMANDS, k=generator.randint(1, 4))]
        return "\n".join(
            each.format(*generator.choices(names, k=2), **arguments) for each in commands
        )

    return build_script


@pytest.mark.parametrize("seed", range(int(os.environ.get("SNAPSHOT_SEEDS", SEED_COUNT))))
def test_an_undo_restores_every_byte_and_mode(workspace, monkeypatch, seed):
    generator = random.Random(seed)
    if seed % 2:  # so that the walk trusts timestamps, as it does for all but the newest files
        monkeypatch.setattr(capture, "TIMESTAMP_RESOLUTION_NS", 20_000_000)
    build_script = prepare_project(workspace, generator)
    expected = read_tree(workspace.project)
    spans = []
    while len(spans) < seed % 3 + 1 and os.access(workspace.project, os.X_OK):
        script = build_script(*(() if spans else COMMANDS[seed % SEED_COUNT :: SEED_COUNT]))
        spans.append(workspace.run_turn(script, check=False))
        print(script.encode(errors="replace"))
    outside = read_tree(workspace.directory / "outside")
    plan, _ = workspace.undo_turns(*spans)
    assert not plan.contested_paths
    assert_restored(workspace.project, expected)
    assert read_tree(workspace.directory / "outside") == outside


@pytest.mark.parametrize("seed", range(100, 100 + int(os.environ.get("SNAPSHOT_SEEDS", 6))))
def test_an_interrupted_undo_can_be_finished_and_then_undone(workspace, seed):
    generator = random.Random(seed)
    build_script = prepare_project(workspace, generator)
    expected = read_tree(workspace.project)
    script = build_script().replace("chmod 000", "chmod 500").replace("CACHEDIR", "OTHER")
    span = workspace.run_turn(script, check=False)
    damaged = read_tree(workspace.project)
    reverts = workspace.plan_undo(span).reverts
    steps = iter(range(generator.randint(0, len(reverts))))
    try:
        restoration.apply_reverts(workspace.store, reverts, lambda: next(steps))
    except StopIteration:
        assert not restoration.apply_reverts(workspace.store, reverts).failures
    assert_restored(workspace.project, expected)
    workspace.undo_turns(type(span)(span.after, workspace.take_snapshot(span.after)))
    assert_restored(workspace.project, damaged)
