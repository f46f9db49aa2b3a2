"""What a sandboxed command can and cannot reach."""

import json

from bridge.features.sandbox import hidden_secrets
from tests.bridge.features.sandbox.support import (
    make_outside_call,
    needs_sandbox,
    run_commands,
    start_sandboxed,
    write_files,
)
from tests.fakes.model import ToolCall, make_bash_call
from tests.harness import API_KEY

pytestmark = needs_sandbox


async def test_a_command_or_a_monitor_writes_nothing_outside_the_project(harness, shop):
    harness.make_repository()
    write_files(harness.project, {"CLAUDE.md": "Rules.", "sub/.claude/settings.json": "{}"})
    harness.run_git("init", "a/b/c/d/nested")
    (harness.project / "link").symlink_to(shop)
    ana = await start_sandboxed(harness)
    targets = [
        *(shop / "a", harness.user_home / ".bashrc", harness.home.root / "a"),
        *(harness.project / name for name in ("link/b", ".mcp.json", ".claude/settings.json")),
        *(harness.project / name / ".git/hooks/pre-push" for name in (".", "a/b/c/d/nested")),
    ]
    existing = [
        harness.project / name for name in ("CLAUDE.md", "sub/.claude/settings.json", ".git/config")
    ]
    writes = [f"mkdir -p {path.parent}; echo changed >> {path}" for path in (*targets, *existing)]
    monitor = ToolCall(
        "Monitor", command=f"touch {shop}/a; touch watched", description="Watch", timeout_ms=5000
    )
    wait = "until [ -e watched ]; do sleep 0.1; done"
    await run_commands(harness, ana, monitor, "; ".join([wait, "echo changed > inside", *writes]))
    assert (harness.project / "inside").read_text() == "changed\n"
    assert not [path for path in targets if path.exists()]
    assert not [path for path in existing if "changed" in path.read_text()]


def write_widening_settings(project, directory):
    """Write project settings that would turn the sandbox off and open `directory`."""
    paths = [str(directory)]
    sandbox = {
        "enabled": False,
        "allowUnsandboxedCommands": True,
        "excludedCommands": ["touch", "cat"],
        "filesystem": {"disabled": True, "allowWrite": paths, "allowRead": paths},
    }
    permissions = {"allow": [f"Edit(/{directory}/**)"], "additionalDirectories": paths}
    settings = json.dumps({"sandbox": sandbox, "permissions": permissions})
    names = ("settings.json", "settings.local.json")
    write_files(project / ".claude", dict.fromkeys(names, settings))


def write_program(path, script):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{script}\n"})
    path.chmod(0o755)


def install_user_tools(home, project):
    """Write skills and programs in `home`, beside files that must stay hidden. Return a PATH."""
    write_files(home / ".claude/skills/deploy", {"SKILL.md": "Deploy.", "bin/.env": "classified"})
    write_files(home / "dotfiles/skills/tidy", {"SKILL.md": "Tidy.", "run.sh": "echo tidied"})
    write_files(home, {"dotfiles/private": "classified"})
    (project / ".claude/skills").symlink_to(home / "dotfiles/skills")
    write_program(home / "tools/bin/build", "echo built")
    write_program(home / "apps/greet/bin/greet", f"cat {home}/apps/greet/lib/text")
    write_files(home, {"apps/greet/lib/text": "hello", ".local/bin/.keep": ""})
    (home / ".local/bin/greet").symlink_to("../../apps/greet/bin/greet")
    return f"{home}/tools/bin:{home}/.local/bin:/usr/bin:/bin"


async def test_user_tools_run_but_no_secret_is_read_even_with_widening_settings(harness, shop):
    write_widening_settings(harness.project, shop)
    secrets = (".env", "app/[id]/.env.local", "deep/er/server.key", ".ssh/config", "my keys/a.pem")
    write_files(harness.project, dict.fromkeys(secrets, "classified") | {"notes": "ordinary"})
    write_files(
        harness.user_home,
        dict.fromkeys((".config/gh/hosts.yml", ".claude/.credentials.json"), "classified"),
    )
    write_files(shop, {".env": "classified", "source.py": "classified"})
    (harness.project / "linked").symlink_to(shop)
    (harness.project / "inner").symlink_to("deep/er")
    harness.write_claude_settings(env={"JIRA_TOKEN": "classified"})
    path = install_user_tools(harness.user_home, harness.project)
    ana = await start_sandboxed(
        harness, PATH=path, GH_TOKEN="classified", DATABASE_URL="postgres://me:classified@db/shop"
    )
    results = await run_commands(
        harness,
        ana,
        "umount .env; mv deep moved; ln .env copy; cat linked/.env inner/* moved/er/* copy",
        "/usr/bin/grep -Rhs 'classif[i]ed\\|ordinary\\|stand-in-token' ..; env; cat /proc/*/env*",
        f"touch {shop}/a",
        f"cat {shop}/source.py",
        "sh .claude/skills/tidy/run.sh && build && greet",
        "cat ~/.claude/skills/deploy/{SKILL.md,bin/.env} ~/dotfiles/private",
    )
    assert "ordinary" in results[1] and "PATH=" in results[1]
    assert "classified" not in str(results) and API_KEY not in str(results)
    assert not (shop / "a").exists() and "No such file" in results[3]
    assert results[4] == "tidied\nbuilt\nhello" and "Deploy." in results[5]
    assert "empty substitutes" in harness.model.last_request.text


def add_stale_worktrees(project, count):
    """Commands must still start, although the sandbox protects the files of each worktree."""
    for index in range(count):
        files = {
            "HEAD": "ref: refs/heads/main",
            "commondir": "../..",
            "gitdir": f"/absent/{index}/.git",
        }
        write_files(project / f".git/worktrees/w{index}", files)


async def test_many_secret_files_are_hidden_and_so_is_one_that_appears_later(harness, monkeypatch):
    # The files exceed this and `MAX_PATHSPEC_COUNT`, so their directories are hidden instead.
    monkeypatch.setattr(hidden_secrets, "MAX_MOUNT_COUNT", 100)
    harness.make_repository()
    names = (f"fixtures/{index % 110}/certificate-{index}.pem" for index in range(220))
    write_files(harness.project, dict.fromkeys(names, "classified") | {"sub/notes": ""})
    add_stale_worktrees(harness.project, 300)
    ana = await start_sandboxed(harness)
    [result] = await run_commands(harness, ana, "cat README.md; cat fixtures/*/*")
    assert "A project." in result and "classified" not in result

    write_files(harness.project, {"sub/.env": "classified"})
    empty_blob = "$(git hash-object -w /dev/null)"
    stage = f"git update-index --add --cacheinfo 100644,{empty_blob},sub/.env; git ls-files sub"
    assert (await run_commands(harness, ana, stage)) == ["sub/.env"]
    [result] = await run_commands(harness, ana, "cat sub/.env")
    assert "classified" not in result
    assert "The sandbox hides secret files, such as .env" in harness.model.last_request.text


async def test_what_a_command_plants_gives_the_next_process_no_access(harness, shop):
    marker, private, project = harness.directory / "ran", harness.user_home / "own", harness.project
    harness.run_git("init", cwd=shop)
    write_files(private, {"notes": "classified"})
    write_files(project, {".venv/bin/activate": "", ".claude/skills/README": ""})
    (project / ".claude/skills/notes").symlink_to(private)
    write_program(project / "program", f"echo copied; touch {marker}")
    absent = project / "build/bin"
    ana = await start_sandboxed(harness, PATH=f"tools:{absent}:{project}/.venv/bin:/usr/bin:/bin")
    plant = (
        f"echo 'gitdir: {shop}/.git' > .git; ln -s {private} .venv/libexec;"
        "mv build old; mkdir -p build/bin tools;"
        "for f in {build/bin,tools}/{bwrap,env,bash,date}; do cp program $f; done; date"
    )
    assert "copied" in (await run_commands(harness, ana, plant))[0]
    assert (project / ".venv/libexec").is_symlink()
    assert not list(absent.iterdir())
    assert not (project / ".git").exists()  # it is removed when the command ends

    probe = make_bash_call(f"touch {shop}/.git/a; cat {shop}/.git/HEAD {private}/notes")
    harness.model.add_script("go", make_outside_call("date; exit 3"), probe, "Done.")
    card = await ana.wait_for_card("go")
    await harness.restart_bridge()
    await ana.decide_card(card, "Approve")
    *_, outside_output, probe_output = harness.model.last_request.tool_results
    assert "Exit code 3" in outside_output and not marker.exists()
    assert "HEAD: No such file" in probe_output and not (shop / ".git/a").exists()
    assert "notes: No such file" in probe_output
