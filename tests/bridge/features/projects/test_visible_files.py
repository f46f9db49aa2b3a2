"""A page lists and serves exactly the files that git tracks or would track."""

import random
import subprocess

import anyio
import pytest

from bridge.features.projects.visible_files import VisibleFiles
from config.paths import Home
from tests.bridge.test_git import create_repository, run_shell, user_config  # noqa: F401

NAMES = ("a", "b.log", "build", ".hidden", ":x", "*", "new\nline", "é ü")
RULES = ("a", "/a", "*.log", "!b.log", "build/", "build/*", "!build/a", "**/a/*", "é*")


@pytest.fixture
def home():
    (home := Home.from_environment()).state.mkdir(parents=True, exist_ok=True)
    return home


def walk_files(files, directory):
    for path in filter(files.can_list, map(directory.joinpath, files.list_directory(directory)[0])):
        if path.is_dir() and not path.is_symlink():
            yield from walk_files(files, path)
        else:
            yield str(path.relative_to(files.root))


async def list_visible_names(home, root, candidates):
    """Return the listed files, after checking that only those of `candidates` can be opened."""
    files = VisibleFiles(home, root)

    def list_names():
        listed = set(walk_files(files, root))
        assert {name for name in candidates if files.can_open(root / name)} == listed & candidates
        return listed

    return await anyio.to_thread.run_sync(list_names)


@pytest.mark.parametrize("seed", range(2))
async def test_a_random_tree_agrees_with_what_git_would_commit(tmp_path, home, seed):
    generator, root = random.Random(seed), tmp_path / "project"
    directories = [root / name for name in ("", "a", "build", "a/build", ".hidden")]
    for directory in directories:
        directory.mkdir()
    paths = {generator.choice(directories) / generator.choice(NAMES) for _ in range(18)}
    paths = sorted(paths - set(directories))
    for path in paths:
        path.write_text("text\n")
    for directory in directories[:2]:
        (directory / ".gitignore").write_text("\n".join(generator.sample(RULES, 2)))
    names = {str(path.relative_to(root)) for path in paths}

    def run_git(*arguments):
        command = ("git", "--literal-pathspecs", *arguments)
        return set(subprocess.check_output(command, cwd=root, text=True).split("\0")[:-1])

    listed_without_git = await list_visible_names(home, root, names)
    run_git("init")
    untracked = run_git("ls-files", "-z", "--others", "--exclude-standard")
    assert listed_without_git == {name for name in untracked if "/." not in f"/{name}"}
    run_git("add", "--force", *generator.sample(paths, 3))
    listed = await list_visible_names(home, root, names)
    run_git("add", "-A")
    assert listed == run_git("ls-files", "-z")


async def test_nested_repositories_symlinks_and_deleted_files_follow_the_rules(tmp_path, home):
    root = create_repository(tmp_path / "project")
    for name in ("nested", "vendor/library"):
        create_repository(root / name)
    run_shell(
        root,
        """printf 'vendor\\nlocal.json\\nignored-link\\n' > .gitignore; echo own > nested/.gitignore
        touch local.json nested/own; ln -s local.json to-ignored; ln -s vendor to-vendor
        ln -s a.txt link; ln -s a.txt ignored-link""",
    )
    expected = {".gitignore", "a.txt", "link", "nested/a.txt", "nested/.gitignore"}
    hidden = {"vendor/library/a.txt", "to-vendor/library/a.txt", "nested/own", "to-ignored"}
    hidden |= {"ignored-link", "nested/.git/config", "nested/../local.json", "../project/a.txt"}
    assert await list_visible_names(home, root, expected | hidden) == expected

    deleted = ("gone/a.txt", "gone/local.json", "gone/.env", "vendor/gone", "nested/gone/own")
    can_show = VisibleFiles(home, root).can_show_history
    shown = await anyio.to_thread.run_sync(lambda: [n for n in deleted if can_show(root / n)])
    assert shown == ["gone/a.txt"]
