"""A project's pages over HTTP: which files they show, and their names and links."""

import re

from stores import projects, spending
from stores.projects import Project
from tests.bridge.features.sandbox.support import write_files
from tests.bridge.web.dashboard_client import DashboardClient, start_dashboard


async def test_files_are_those_that_git_would_track_and_links_survive_redaction(harness, logs):
    client = await DashboardClient(await start_dashboard(harness, logs)).log_in(harness)
    harness.make_repository()
    shop, plain = harness.directory / "shopfront", harness.directory / "other" / "shopfront"
    contents = {
        ".env": "POSTGRES_PASSWORD=shopfront\n",
        ".gitignore": "local.json\n",
        ".editorconfig": "root = true\n",
        "local.json": "classified\n",
        "shopfront/db.py": "password = 'shopfront'\n",
    }
    for name, directory in (("shopfront", shop), ("shopfront-2", plain)):
        write_files(directory, contents)
        projects.add_project(harness.db, Project(name, directory))
    harness.run_git("init", cwd=shop)

    labels = [f"{harness.directory.name}/shopfront", "other/shopfront"]
    index = await client.get("/projects")
    assert re.findall(r'"grow"><b>(.*?)</b>', index.body) == ["project", *labels]
    for label, dotfiles in zip(labels, ([".editorconfig", ".gitignore"], []), strict=True):
        changes = await client.follow_link(index, f"<b>{label}</b>")
        assert re.search(rf"<h1[^>]*>{label}</h1>", changes.body)
        listing = await client.follow_link(changes, "Files")
        names = re.findall(r'"grow">([^<]*)</span></a>', listing.body)
        assert names == ["[redacted POSTGRES_PASSWORD]", *dotfiles]
        assert f"Left out: {4 - len(dotfiles)} items" in listing.text
        source = await client.follow_link(await client.follow_link(listing, "redacted"), "db.py")
        assert "password = '[redacted POSTGRES_PASSWORD]'" in source.text
        for name in ("local.json", ".env", *([] if dotfiles else [".editorconfig"])):
            assert (await client.get(changes.find_link("Files") + name)).status == 404


async def test_any_name_opens_and_a_nested_dotenv_is_redacted(harness, logs):
    harness.make_repository()
    url_names = {"new\nline": "new%0Aline", "caf\udce9": "caf%E9", "50%25": "50%2525"}
    write_files(harness.project, {"api/.env": "API_KEY=nested-secret\n"})
    write_files(harness.project, {f"api/src/{name}": "key nested-secret\n" for name in url_names})
    client = await DashboardClient(await start_dashboard(harness, logs)).log_in(harness)
    assert (await client.get_text("/projects/project")).count("+key [redacted API_KEY]") == 3
    listing = await client.get("/projects/project/files/api/src")
    for url_name in url_names.values():
        assert (path := f"/projects/project/files/api/src/{url_name}") in listing.body
        assert "key [redacted API_KEY]" in await client.get_text(path)


async def test_the_chat_and_the_usage_page_tell_two_projects_of_one_name_apart(harness, logs):
    client = await DashboardClient(await start_dashboard(harness, logs)).log_in(harness)
    for index, parent in enumerate(("shop", "blog")):
        (harness.directory / parent / "api").mkdir(parents=True)
        projects.add_project(harness.db, Project(parent, harness.directory / parent / "api"))
        await harness.owner.send_and_wait(f"/switch {parent}")
        [conversation] = [c for c in projects.list_owner_conversations(harness.db) if c.current]
        spending.record_usage(harness.db, conversation, spending.Usage("m", 1, 0, 1, index + 1))
    report = (await harness.owner.send_and_wait("/usage")).text
    usage_page = await client.get("/usage")
    for label in ("shop/api", "blog/api"):
        assert label in report
        assert f">{label}<" in usage_page.body
