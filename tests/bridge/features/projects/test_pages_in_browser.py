"""A project's changes, files, tasks, snapshots and sandbox, in Chromium at 360 px."""

from playwright.async_api import expect

from bridge.features.sandbox import choice
from stores import cards, grants, projects, tasks
from stores.projects import Project
from tests.bridge.core.support import grant_command
from tests.bridge.features.sandbox.support import needs_sandbox, write_files
from tests.bridge.features.tasks.support import get_latest_task, make_write, wait_for_task_card
from tests.bridge.test_git import create_repository, run_shell
from tests.bridge.web.browser import assert_accessible, log_in, pause_clock, tap_button
from tests.bridge.web.dashboard_client import DashboardClient, start_dashboard
from tests.fakes.model import make_bash_call
from tests.fakes.server import wait_until

# It has a token of each syntax class.
TEMPLATE = '<p a="{0}"><!-- {0} --><script>var {0} = 1</script><style>.{0} {{}}</style>\n'
# axe-core skips single characters and text on nested backgrounds, so each pair is computed.
FIND_LOWEST_CONTRAST = """() => {
  const getLuminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((value) => value / 255)
    .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4))
    .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0.05);
  const collect = (selector, property) => [...document.querySelectorAll(selector)]
    .map((element) => getLuminance(getComputedStyle(element)[property]));
  const backgrounds = collect(".source, ins, del, .is-added, .is-removed", "backgroundColor");
  return Math.min(...collect(".source td, .source span", "color").flatMap(
    (text) => backgrounds.map((other) => Math.max(text / other, other / text))));
}"""


async def open_link(page, name):
    async with page.expect_navigation():
        await page.get_by_role("link", name=name).first.click()


async def list_rows(page, selector=".changed-file"):
    return [" ".join(text.split()) for text in await page.locator(selector).all_inner_texts()]


async def test_changes_and_commits_agree_with_git(harness, logs, page):
    harness.make_repository()
    url = await start_dashboard(harness, logs)
    names = ("moved", "partly", "undone", ".env.example", "deploy.pem", "plan b/notes.txt")
    write_files(harness.project, {name: f"{name}\n" for name in names})
    write_files(harness.project, {"src/app.js": "let total = price * count;\n"})
    run_shell(
        harness.project,
        """seq 7000 > yarn.lock; git add .; git commit -m 'Add files' -m 'The body says why.'
        git commit --allow-empty -m 'An empty commit'
        git switch -c other; echo 1 > both; git add .; git commit -m other
        git switch main; echo 2 > both; git add .; git commit -m main; git merge other || :
        git mv moved renamed; echo staged | tee -a partly undone; git add partly undone
        echo unstaged >> partly; echo undone > undone; seq 10001 17000 > yarn.lock
        echo edit | tee -a .env.example deploy.pem 'plan b/notes.txt'
        sed -i s/count/quantity/ src/app.js""",
    )
    client = await log_in(page, harness, url)
    await page.goto(f"{url}/projects/project")
    assert await list_rows(page) == [
        ".env.example not staged +1 −0 modified",
        "both +4 −0 conflict",
        "deploy.pem not staged, left out: it may hold secrets modified",
        "partly partly staged +2 −0 modified",
        "plan b/notes.txt not staged +1 −0 modified",
        "moved → renamed staged renamed",
        "src/app.js not staged +1 −1 modified",
        "undone staged, and undone in the working tree +1 −0 modified",
        "yarn.lock not staged, generated +7,000 −7,000 modified",
    ]
    await expect(page.locator(".tag.red")).to_have_text("conflict")
    headings = [text.rsplit(" ", 2)[0] for text in await list_rows(page, "summary")]
    assert headings == [
        ".env.example",
        "both",
        "partly",
        "plan b/notes.txt",
        "src/app.js",
        "undone",
    ]
    await expect(page.get_by_text("Not shown on this page: 1 diff.")).to_be_visible()
    await assert_accessible(page)

    await open_link(page, "partly")
    assert (await list_rows(page, "details"))[1:] == [
        "Staged @@ -1 +1,2 @@ 1 partly 2 + staged",
        "Not staged @@ -1,2 +1,3 @@ 1 partly 2 staged 3 + unstaged",
    ]
    changes = await client.follow_link(await client.get(page.url.removeprefix(url)), "All files")
    first_part = await client.follow_link(changes, "yarn.lock")
    second_part = await client.follow_link(first_part, "More")
    assert "Part 2 of 15" in second_part.text
    await page.goto(url + second_part.path.replace("part=1", "part=14"))
    assert await list_rows(page, ".source tr") == ["7000 + 17000"]
    await assert_accessible(page)

    await open_link(page, "Commits")
    subjects = harness.run_git("log", "--format=%s").splitlines()
    assert await list_rows(page, "a.row b") == subjects and "An empty commit" in subjects
    await assert_accessible(page)
    commit = await client.follow_link(await client.get("/projects/project/log"), "Add files")
    assert "The body says why." in commit.text

    projects.add_project(harness.db, Project("src", harness.project / "src"))
    await page.goto(f"{url}/projects/src")
    assert await list_rows(page) == ["app.js +1 −1 modified"]
    assert await list_rows(page, "summary") == ["app.js +1 −1"]
    await expect(page.get_by_text("1 file in src/")).to_be_visible()
    assert await list_rows(page, "del, ins") == ["count", "quantity"]


async def test_long_lines_wrap_and_syntax_colours_are_legible(harness, logs, page):
    long_lines = f"{'word ' * 100}\n{'x' * 10_500}\n"
    write_files(harness.project, {"a.html": TEMPLATE.format("old"), "deploy.pem": "key\n"})
    harness.make_repository()
    write_files(harness.project, {"a.html": TEMPLATE.format("new") + long_lines})
    url = await start_dashboard(harness, logs)
    await log_in(page, harness, url)
    for path in ("", "/files/a.html"):
        await page.goto(f"{url}/projects/project{path}")
        await expect(page.get_by_text("Left out: 500 more characters")).to_be_visible()
        assert (await page.locator(".source").bounding_box())["width"] < 360
        for theme in ("light", "dark"):
            await page.emulate_media(color_scheme=theme)
            await expect(page.locator("html")).to_have_attribute("data-theme", theme)
            colours = await page.locator("[class^=syntax-]").evaluate_all(
                "spans => spans.map((span) => getComputedStyle(span).color)"
            )
            assert len(set(colours)) == 6
            assert await page.evaluate(FIND_LOWEST_CONTRAST) >= 4.5
    await assert_accessible(page)
    await open_link(page, "Files")
    await expect(page.get_by_text("Left out: 1 item")).to_be_visible()
    await assert_accessible(page)


async def test_a_task_is_started_in_the_chosen_project(harness, logs, page, shop):
    url = await start_dashboard(harness, logs)
    harness.run_git("--version")  # writes the user's git config
    projects.add_project(harness.db, Project("shop", create_repository(shop)))
    harness.model.add_script("add a note", make_write(harness, "note.txt", "A note.\n"), "Added.")
    client = await log_in(page, harness, url)
    await page.goto(f"{url}/tasks")
    text_field, start = page.get_by_label("A new task"), page.get_by_role("button", name="Start")
    await text_field.fill("add a note\nwith two lines")
    await start.click()
    await expect(page.get_by_role("status")).to_contain_text("needs a git repository")
    await expect(text_field).to_have_value("add a note\nwith two lines")

    await page.get_by_label("Project", exact=True).select_option(label="shop")
    await start.dblclick()
    await wait_for_task_card(harness.owner, "add a note")
    await expect(page.locator("#tasks .tag")).to_have_text("ready")
    await expect(text_field).to_have_value("")
    assert [task.project for task in tasks.list_tasks(harness.db)] == [shop]
    assert (get_latest_task(harness).directory / "note.txt").exists()
    assert any("add a note\nwith two lines" in each.prompt for each in harness.model.requests)
    assert str(harness.project) in (await harness.owner.send_and_wait("/status")).text
    await assert_accessible(page)
    for name, count in (("project", 0), ("shop", 1)):
        listing = await client.get(f"/projects/{name}/tasks")
        assert (listing.status, listing.body.count('class="row" id="task-')) == (200, count)


async def test_a_turn_is_read_and_undone_from_its_snapshot(harness, logs, page):
    write_files(harness.project, {".gitignore": "*.local\n", "app.py": "limit = 1\n"})
    harness.make_repository()
    write_files(harness.project, {"old.local": "classified\n"})
    url = await start_dashboard(harness, logs)
    command = "echo limit = 2 > app.py; mv old.local new.local"
    grant_command(harness, command)
    harness.model.add_script("edit", make_bash_call(command))
    harness.owner.send_message("edit")
    await harness.owner.wait_for_message(lambda message: "Diff" in message.buttons)
    await pause_clock(page)
    client = await log_in(page, harness, url)
    await page.goto(url + (await client.get("/projects/project")).find_link("Snapshots"))
    await assert_accessible(page)
    await open_link(page, "3 files, 1 deleted")
    change_set_path = page.url.removeprefix(url)
    assert await list_rows(page) == ["app.py modified", "new.local added", "old.local deleted"]
    for name in ("new.local", "old.local"):
        text = (await client.follow_link(await client.get(change_set_path), name)).text
        assert "Left out: git ignores it" in text and "classified" not in text
    await open_link(page, "app.py")
    assert await list_rows(page, "del, ins") == ["1", "2"]

    await tap_button(page, "Undo…")
    await expect(page.locator(".card")).to_contain_text("Revert: app.py")
    await assert_accessible(page)
    await tap_button(page, "Undo")
    await harness.owner.wait_for_text("Put 3 files back")
    assert (harness.project / "app.py").read_text() == "limit = 1\n"
    await wait_until(lambda: not cards.list_unhandled_cards(harness.db))
    assert "nothing to put back" in await tap_button(page, "Undo…")

    await harness.pair_user(2002)
    other_owner = await DashboardClient(url).log_in(harness, 2002)
    assert "No snapshot yet" in await other_owner.get_text("/projects/project/snapshots")
    assert (await other_owner.get(change_set_path)).status == 404
    assert "no longer have" in (await other_owner.post(f"{change_set_path}/undo")).text


@needs_sandbox
async def test_the_sandbox_is_switched_and_a_host_is_revoked(harness, logs, page):
    write_files(harness.project, {"deploy.pem": "key\n"})
    harness.make_repository()
    url = await start_dashboard(harness, logs)
    for host in ("one.test", "two.test"):
        grants.add_grant(harness.db, kind="host", label=host, project=harness.project, actor="Ana")
    await pause_clock(page)
    await log_in(page, harness, url)
    await page.goto(f"{url}/projects/project/sandbox")
    # The history has a timeout, after which the note has no names.
    await expect(page.get_by_text("Commands can read")).to_be_visible()
    await assert_accessible(page)
    for state in ("on", "off"):
        await tap_button(page, f"Turn {state}")
        await tap_button(page, f"Really turn {state}")
        await expect(page.locator("#sandbox-state b")).to_have_text(f"The sandbox is {state}")
        is_enabled = choice.is_enabled_in(harness.db, harness.bridge.settings, harness.project)
        assert is_enabled == (state == "on")
    assert await tap_button(page, "Revoke one.test") == "Revoked “one.test”."
    assert [grant.label for grant in grants.list_active_grants(harness.db)] == ["two.test"]
