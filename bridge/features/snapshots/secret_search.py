"""Finds the secret files in snapshots, so that a diff shows none under another name either."""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath

from bridge.features.snapshots.comparison import Change, TreeReader
from bridge.features.snapshots.git_paths import GitPaths
from bridge.features.snapshots.trees import File, Snapshot, TreeStore
from config.filesystem import is_inside
from config.secret_files import is_secret_path

MAX_LINK_COUNT = 40  # the kernel's limit for one path


@dataclass
class SecretFiles:
    paths: set[str] = field(default_factory=set)
    link_targets: set[str] = field(default_factory=set)  # files or directories
    contents: set[str] = field(default_factory=set)  # as in `File.content`

    def is_exposed_by(self, change: Change) -> bool:
        path, *nodes = change
        return (
            path in self.paths
            or any(is_inside(path, target) for target in self.link_targets)
            or any(isinstance(node, File) and node.content in self.contents for node in nodes)
        )


def find_secret_files(
    store: TreeStore, snapshot: Snapshot, changes: Iterable[Change]
) -> SecretFiles:
    """Search all of `snapshot`, and the earlier state of `changes`. This blocks."""
    reader, secrets = TreeReader(store), SecretFiles()
    files = [(path, old) for path, old, _ in changes if isinstance(old, File)]
    entries = reader.iterate_changes(dict.fromkeys(snapshot), snapshot)
    files += ((path, node) for path, _, node in entries if isinstance(node, File))
    # A remote's URL in a repository's config can contain a token.
    git = GitPaths(reader)
    configs = {path for path, _ in files if path.endswith(("/config", "/config.worktree"))}
    git.discover_directories(configs, [snapshot])
    secrets.paths = {path for path in configs if ".git/" in path or git.classify_path(path)[1]}
    secrets.paths.update(path for path, _ in files if is_secret_path(PurePath(path)))
    links = {path: file.content for path, file in files if stat.S_ISLNK(file.mode)}
    for path in secrets.paths & links.keys():
        target = path
        for _ in range(MAX_LINK_COUNT):
            if target in links:
                target = os.path.normpath(PurePath(target).parent / links[target])
        secrets.link_targets.add(target)
    secrets.contents = {
        file.content
        for path, file in files
        if file.size and (path in secrets.paths or path in secrets.link_targets)
    }
    return secrets
