"""The dashboard in Chromium at 360 px, with axe-core: login, taps, forms and live updates."""

import json
import re
import time
from types import SimpleNamespace
from urllib.parse import urlencode

import aiohttp
import pytest
from playwright.async_api import expect

from bridge import logs as error_log
from bridge.core import work_snapshot
from bridge.core.cards import card_lifecycle
from bridge.features.memory import notes
from bridge.features.wakes import job_editing, job_grants
from bridge.features.wakes.needs import Need
from bridge.features.webhooks import webhook_editing
from bridge.web import server
from config.address import Address
from stores import audit, cards, conversations, grants, inbox, jobs, journal, memories, spending
from stores.memories import Scope
from tests.bridge.web.browser import (
    assert_accessible,
    double_tap_button,
    log_in,
    pause_clock,
    refresh_page,
    tap_button,
    wait_for_action,
)
from tests.bridge.web.dashboard_client import (
    PUBLIC_URL,
    DashboardClient,
    create_login_code,
    sign_init_data,
    start_dashboard,
)
from tests.fakes.model import Pause, ToolCall
from tests.fakes.server import wait_until

PROXY_ERROR = {"status": 502, "content_type": "text/html", "body": "<h1>Bad Gateway</h1>"}
CLIENT_URL = "https://client.test"  # the origin of a fake Telegram web client
MARKUP = "<script>document.title='ran'</script> <img src=x> ![a](/x.png) [b](javascript:alert(1))"
TABLE = "| a | b |\n|--:|:-:|\n| " + "wide " * 3 + "x" * 200 + " | 2 |"
YEARLY = {"cron": "0 0 1 1 *", "at": None}


@pytest.fixture
async def client(harness, logs, page):
    """Start the dashboard, pause the page's clock and log in. Return the session's HTTP client."""
    base_url = await start_dashboard(harness, logs)
    await pause_clock(page)
    return await log_in(page, harness, base_url)


@pytest.fixture
def url(client):
    return client.url


def create_conversation(harness):
    address = Address.parse("1001")
    return conversations.switch_project(harness.db, address, "owner:me", "me", harness.project)


@pytest.fixture
def chat(harness, url):
    return create_conversation(harness)


def add_reminder(harness, chat, text):
    return job_editing.add_job(harness.db, chat, "me", "reminder", text.lower(), text, YEARLY)


async def test_the_dashboard_works_in_a_browser_and_as_a_mini_app(harness, logs, page, monkeypatch):
    monkeypatch.setattr(server, "TELEGRAM_WEB_ORIGIN", CLIENT_URL)
    url = await start_dashboard(harness, logs, TURNBRIDGE_WEB_URL=PUBLIC_URL)
    await check_login_approval_and_navigation(harness, url, page)
    await check_mini_app_frame_and_theme(url, page)


async def check_login_approval_and_navigation(harness, url, page):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    harness.make_repository()
    (harness.project / ("long" * 40)).write_text("wide " * 200)
    await page.goto(f"{url}/login#code={create_login_code(harness)}")
    assert harness.db.fetch_column("SELECT kind FROM logins") == ["link"], (
        "a GET must not consume the code"
    )
    await page.get_by_role("button", name="Log in").click()
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()

    await harness.owner.send_and_wait("/status")  # the bridge learns the owner's name
    db, chat = harness.db, create_conversation(harness)
    card = card_lifecycle.post_card(db, "terminal", chat, "A command", "Run it?")
    approve = page.get_by_role("button", name="Approve")
    await approve.click()  # the card appears without a reload
    await wait_until(lambda: cards.get_card(db, card.id).state == "approved")
    await expect(approve).to_have_count(0)
    await expect(page.get_by_role("button", name="Log out")).to_contain_text("Ana")

    async def follow_links(*names):
        for name in names:
            async with page.expect_navigation():
                await page.locator("a", has_text=name).first.dispatch_event("click")
            assert await page.evaluate("document.documentElement.scrollWidth") == 360, name

    journal.add_entry(db, "me", chat, "message", "Ana", f"do it {MARKUP}")
    journal.add_entry(db, "me", chat, "answer", "assistant", f"**Done** {MARKUP}\n\n{TABLE}")
    await follow_links("Chats", "Done")
    await expect(page.get_by_text("<script>document.title='ran'</script>")).to_have_count(2)
    await expect(page.locator("main strong")).to_have_text("Done")
    await expect(page.locator("main :is(img, script, [href^=javascript])")).to_have_count(0)
    await follow_links("Projects", "root", "longlong", "Branch")
    await follow_links("Commits", "first", "Files", "longlong")

    await page.evaluate("localStorage.clear()")
    await page.get_by_role("button", name="Log out").click()
    await expect(page.get_by_text("To log in")).to_contain_text("/dashboard")
    await assert_accessible(page)
    assert not harness.db.fetch_column("SELECT kind FROM logins")
    assert all(requested_url.startswith(url) for requested_url in requested_urls)


async def check_mini_app_frame_and_theme(url, page):
    async def proxy_request(route, request):
        headers = await request.all_headers() | {"host": "dashboard.test"}
        target_url, data = request.url.replace(PUBLIC_URL, url), request.post_data_buffer
        async with aiohttp.request(
            request.method, target_url, headers=headers, data=data
        ) as response:
            body = await response.read()
        await route.fulfill(status=response.status, headers=dict(response.headers), body=body)

    theme = json.dumps({"bg_color": "#17212b", "secondary_bg_color": "#232e3c"})
    launch = urlencode({"tgWebAppData": sign_init_data(), "tgWebAppThemeParams": theme})
    app_url = f"{PUBLIC_URL}/login?next=%2Fprojects%2Fproject#{launch}"
    client_html = f'<iframe src="{app_url}" width=340 height=600></iframe>'
    await page.route(f"{PUBLIC_URL}/**", proxy_request)
    await page.route(
        f"{CLIENT_URL}/**", lambda r: r.fulfill(content_type="text/html", body=client_html)
    )
    await page.goto(CLIENT_URL)
    app = page.frame_locator("iframe")
    await expect(app.get_by_role("link", name="Commits")).to_be_visible()
    await app.get_by_role("link", name="Memory").click()
    await app.get_by_label("A new note").fill("From the app")
    await app.get_by_role("button", name="Add").click()
    await expect(app.locator("#entries .typed")).to_have_text("From the app")
    await expect(app.locator("html")).to_have_attribute("data-theme", "dark")
    await expect(app.locator("body")).to_have_css("background-color", "rgb(35, 46, 60)")
    await page.frames[1].evaluate(
        "Telegram.WebView.receiveEvent('theme_changed', {theme_params: {bg_color: '#ffffff'}})"
    )
    await expect(app.locator("html")).to_have_attribute("data-theme", "light")

    await app.get_by_role("button", name="Log out").click()
    await expect(app.get_by_text("To log in")).to_be_visible()
    await page.reload()  # the client opens the app with the same launch data
    await expect(app.get_by_text("You are logged out. Close this")).to_be_visible()


async def test_a_tap_acts_once_on_its_own_row_or_card(harness, page, url, chat):
    db = harness.db
    first, second = add_reminder(harness, chat, "Stretch"), add_reminder(harness, chat, "Stroll")
    await page.goto(f"{url}/schedules?q=str")
    assert await double_tap_button(page, "Pause Stretch") == "Paused “Stretch”."
    assert [jobs.get_job(db, job.id).is_paused for job in (first, second)] == [True, False]
    await refresh_page(page)
    await page.get_by_role("button", name="Resume Stretch").press("Enter")
    await expect(page.get_by_role("button", name="Pause Stretch")).to_be_focused()

    post_urls = []
    page.on("request", lambda request: request.method == "POST" and post_urls.append(request.url))
    assert "Started “Stroll”" in await double_tap_button(page, "Run now Stroll")
    assert post_urls == [f"{url}/schedules/{second.id}/run"]
    await harness.owner.wait_for_text("Stroll")

    assert await double_tap_button(page, "Delete Stretch") == "Really delete “Stretch”? Tap again."
    assert jobs.find_job(db, first.id), "a double tap does not confirm"
    await page.clock.run_for(6000)
    await expect(page.get_by_role("button", name="Really delete")).to_have_count(0)
    await assert_accessible(page)

    await tap_button(page, "Delete Stretch")
    assert await tap_button(page, "Really delete Stretch") == "Deleted “Stretch”."
    await expect(page.get_by_role("searchbox")).to_have_value("str")
    await page.get_by_role("link", name="Clear").click()
    await page.wait_for_url(f"{url}/schedules")
    await refresh_page(page)
    jobs.delete_job(db, second.id)
    await page.get_by_role("button", name="Pause Stroll").click()
    await expect(page.get_by_role("status")).to_contain_text("no longer there")

    for label in ("make lint", "make test"):
        grants.add_grant(db, project=harness.project, label=label, command=label, actor="Ana")
    await page.goto(f"{url}/audit/grants")
    assert await double_tap_button(page, "Revoke make lint") == "Revoked “make lint”."
    assert [grant.label for grant in grants.list_active_grants(db)] == ["make test"]
    await assert_accessible(page)

    options = [{"label": f"Option {index}"} for index in range(20)]
    for text, card_options in (("First?", []), ("Second?", options)):
        card = card_lifecycle.post_card(db, "question", chat, text, text)
        questions = [{"question": text, "options": card_options, "multiSelect": True}]
        cards.update_card(
            db, card.id, input={"questions": questions}, data={"step": 0, "ticked": []}
        )
    await page.goto(url)
    assert "First?" in await double_tap_button(page, "Skip")
    await expect(page.get_by_role("group")).to_contain_text(["Second?"])
    await expect(page.get_by_role("checkbox", checked=True)).to_have_count(0)


async def test_typed_text_survives_actions_and_proxy_errors(harness, page, url):
    db, long_text = harness.db, "The boiler " + "hums and " * 50 + "needs a service in May"
    with db.open_transaction():
        for number in range(50):
            notes.save_note(db, Scope("me"), f"Note {number}", "Ana")
        notes.save_note(db, Scope("me"), long_text, "Ana")
    await page.goto(f"{url}/memory?skip=50")
    field = page.get_by_label("A new note")
    await field.fill("half typed")
    await page.get_by_role("button", name="Forget Note 0").click()
    await expect(page.get_by_role("button", name="Really forget")).to_be_visible()
    await field.focus()
    await refresh_page(page)
    await expect(field).to_be_focused()
    assert (await tap_button(page, "Really forget")).startswith("“Note 0”: Forgotten.")
    await expect(field).to_have_value("half typed")
    await expect(page.get_by_role("button", name="Forget Note 1", exact=True)).to_be_visible()

    await page.goto(f"{url}/memory?q=boil")
    await expect(page.get_by_text(long_text)).to_be_hidden()
    await page.get_by_text("Show all").click()
    await refresh_page(page)
    await expect(page.get_by_text(long_text)).to_be_visible()
    await assert_accessible(page)

    async def lose_response(route):
        await route.fetch()
        await route.fulfill(**PROXY_ERROR)

    await page.goto(f"{url}/memory")
    await field.fill("Sent twice")
    await page.route(f"{url}/memory", lose_response, times=1)
    await field.press("Enter")
    await wait_for_action(page)
    await expect(page.get_by_role("status")).to_have_text(
        "The bridge does not answer. Is it running?"
    )
    await expect(field).to_have_value("Sent twice")
    # A second run of the action would add the note again.
    db.execute_write("UPDATE journal SET text = 'Renamed' WHERE text = 'Sent twice'")
    await field.press("Enter")
    await expect(page.get_by_role("status")).to_have_text("Noted “Sent twice”.")
    await expect(field).to_have_value("")
    await expect(field).to_be_focused()
    assert len(memories.list_notes(db, Scope("me"))) == 51

    hung_routes = []
    await wait_for_action(page)
    await page.route(f"{url}/memory", lambda route: hung_routes.append(route), times=1)
    await field.fill("Never answered")
    await field.press("Enter")
    await wait_until(lambda: hung_routes)
    await page.clock.run_for(30_000)
    await expect(page.get_by_role("status")).to_contain_text("The bridge does not answer")
    await expect(field).to_have_value("Never answered")


async def test_a_conversation_is_run_from_the_dashboard(harness, page, url, client):
    """One scenario, since each start of `claude` is slow."""
    colours = [{"label": name, "description": f"Like {name}"} for name in ("Red", "Blue", "Green")]
    questions = [
        {"question": text, "header": "Paint", "options": colours, "multiSelect": is_multiple}
        for text, is_multiple in (("Walls?", True), ("Doors?", True), ("Roof?", False))
    ]
    pause, db, ana = Pause(), harness.db, harness.owner
    harness.model.add_script(
        "paint", ToolCall("AskUserQuestion", questions=questions), ["…", pause]
    )
    await ana.send_and_wait("/new")
    [chat] = conversations.list_recent_conversations(db, 1)
    await page.goto(f"{url}/conversations/{chat.id}")
    composer = page.get_by_label("A message for Claude")
    await composer.fill("/new")
    assert "send it in the chat" in await tap_button(page, "Send")
    await composer.fill("paint the house")
    assert await double_tap_button(page, "Send") == "Sent “paint the house”."
    await ana.wait_for_text("(dashboard): paint the house")
    await ana.wait_for_card()
    await page.clock.run_for(3000)
    await expect(page.get_by_role("group", name="Walls?")).to_be_visible()

    await page.goto(url)
    walls, doors, roof = (page.get_by_role("group", name=each["question"]) for each in questions)
    for colour in ("Red", "Blue", "Green"):
        await walls.get_by_label(colour).check()
        await refresh_page(page)
    await doors.get_by_label("Red").check()
    await doors.get_by_label("Green").check()
    await doors.get_by_role("textbox").fill("and purple")
    card_lifecycle.post_card(db, "terminal", ("me", chat.address), "Another", "Another card")
    await refresh_page(page)
    await expect(page.get_by_text("Another card")).to_be_visible()
    await expect(doors.get_by_role("textbox")).to_be_focused()
    await assert_accessible(page)
    assert await tap_button(page, "Send answers") == "Choose or type an answer to “Roof?”"
    await roof.get_by_role("textbox").fill("Purple")
    await double_tap_button(page, "Send answers")
    await wait_until(lambda: pause.reached)
    answers = {"Walls?": "Red, Blue, Green", "Doors?": "Red, Green, and purple", "Roof?": "Purple"}
    for question, answer in answers.items():
        assert f'"{question}"="{answer}"' in harness.model.last_request.tool_results[-1]
    await expect(page.get_by_text("Another card")).to_be_visible()

    [prompt] = inbox.list_unfinished_prompts(db, chat.id)
    inbox.update_prompt(db, prompt.id, created=time.time() - 3 * 3600)
    await refresh_page(page)
    await expect(page.get_by_text("running for")).not_to_contain_text("hours")
    [work] = work_snapshot.take_snapshot(db).running  # what `turnbridge status` prints
    assert work.since >= prompt.created
    await check_hung_bridge(page, url)

    ana.send_message("and the fence")
    await wait_until(lambda: len(inbox.list_unfinished_prompts(db, chat.id)) == 2)
    assert "dropped 1 waiting message" in await tap_button(page, "Stop paint the house")
    await wait_until(lambda: not harness.bridge.turns)
    await page.goto(f"{url}/conversations/{chat.id}")
    await expect(page.locator(".divider")).to_contain_text(["New session · Ana", "Stopped"])
    await expect(page.locator(".theirs")).to_contain_text(["paint the house", "and the fence"])
    await expect(page.locator(".theirs").last).to_contain_text("never reached Claude")
    await assert_accessible(page)
    assert "Doors? → Red, Green, and purple" in await client.get_text("/audit")

    await page.goto(url)
    await harness.stop_bridge()
    await page.clock.run_for(3000)
    await expect(page.get_by_role("alert")).to_be_in_viewport()
    await expect(page.get_by_text("Nothing is running or queued")).to_be_hidden()


async def check_hung_bridge(page, url):
    hung_routes = []
    await page.route(f"{url}/", lambda route: hung_routes.append(route))
    await page.clock.run_for(3000)
    await wait_until(lambda: hung_routes)
    await page.clock.run_for(6000)
    await page.evaluate("scrollTo(0, 10000)")
    await expect(page.get_by_role("alert")).to_be_in_viewport()
    await expect(page.get_by_text("stale: was running")).to_be_visible()
    await expect(page.get_by_text("running for")).to_be_hidden()
    await assert_accessible(page)
    await page.unroute(f"{url}/")
    await page.clock.run_for(3000)
    await expect(page.get_by_role("alert")).to_be_hidden()


async def test_history_is_whole_and_each_chat_has_its_own_title(harness, page, url, chat):
    db = harness.db
    group = harness.create_chat(1001, "Ana", chat=-500)
    await group.send_and_wait("/group private")
    for topic_id, name in ((7, "Bugs"), (8, "Ideas")):
        topic = harness.create_chat(1001, "Ana", chat=-500, topic=topic_id)
        message = harness.telegram.build_message(topic.user, -500, topic_id, text="/status")
        message["chat"]["title"] = "Team"
        message["reply_to_message"] = {
            "message_id": topic_id,
            "date": 1,
            "chat": message["chat"],
            "forum_topic_created": {"name": name, "icon_color": 1},
        }
        harness.telegram.push_update(message=message)
        await topic.wait_for_text("Idle")
        [conversation_id] = conversations.list_ids_by_address(db, Address.parse(f"-500:{topic_id}"))
        conversation = conversations.get_conversation(db, conversation_id)
        card_lifecycle.post_card(db, "terminal", conversation, "Same", "The same card")
    await wait_until(lambda: len(db.fetch_column("SELECT title FROM chat_titles")) == 3)
    await page.goto(url)
    await expect(page.locator(".card .caption")).to_contain_text(["Team › Bugs", "Team › Ideas"])
    first_card, second_card = cards.list_open_cards(db)
    card_lifecycle.withdraw_card(db, first_card, "Ana", "Withdrawn")
    await page.evaluate("refreshPage()")  # the second card moves to where the first one was
    await page.get_by_role("button", name="Approve").click(force=True)
    await expect(page.get_by_role("status")).to_contain_text("The page has just changed")
    assert cards.get_card(db, second_card.id).state == "open"

    with db.open_transaction():
        for number in range(120):
            journal.add_entry(db, "me", chat, "message", "Ana", f"Ёлка [{number}]")
    await page.goto(f"{url}/conversations?q=ёлка+[33]")
    await expect(page.locator("main .row")).to_contain_text(["Private chat · project"])
    await assert_accessible(page)
    await page.get_by_role("link", name="Ёлка [33]").click()
    await expect(page.get_by_text("Ёлка [33]", exact=True)).to_be_in_viewport()

    await page.get_by_role("link", name="Newest").click()
    await page.wait_for_url(f"{url}/conversations/{chat.id}")
    await expect(page.get_by_text("Ёлка [119]")).to_be_in_viewport()
    journal.add_entry(db, "me", chat, "answer", "assistant", "A new answer")
    await page.clock.run_for(3000)
    await expect(page.get_by_text("A new answer")).to_be_in_viewport()
    await page.get_by_role("link", name="Older").click()
    await page.wait_for_url("**/*until=*")
    await expect(page.locator(".bubble").last).to_contain_text("Ёлка [71]")
    await expect(page.locator(".bubble").last).to_be_in_viewport()


async def test_each_owner_sees_their_own_audit_and_errors(harness, page, url, chat, client):
    db = harness.db
    await harness.pair_user(2002)
    command = "echo " + "filler " * 80 + "&& rm -rf build"
    for text in (command, "x" * 5000 + " middle " + "x" * 5000):
        call = SimpleNamespace(call_id="1", tool="Bash", input={"command": text}, directory=None)
        audit.record_event(db, "ran", "Ana", chat.id, call)
    for label in ("deploy one", "deploy two", "deploy one"):  # one Revoke covers a duplicate
        grants.add_grant(
            db,
            project=harness.project,
            label=label,
            command=label,
            actor="Ana",
            sender=chat.address,
        )
    job = job_editing.add_job(db, chat, "me", "prompt", "build", "Build", YEARLY)
    job_grants.set_granted_needs(
        db, harness.bridge.settings, job, [Need("host", "ci.test")], "Ana", None
    )
    errors = [
        error_log.ErrorLogEntry(time.time(), "error", "The disk is full"),
        error_log.ErrorLogEntry(time.time(), "error", "In her turn", conversation=chat.id),
        error_log.ErrorLogEntry(time.time(), "warning", "To her chat", address="telegram:1001"),
        error_log.ErrorLogEntry(time.time(), "error", "Of his job", user_name="ben"),
    ]
    lines = (json.dumps(vars(entry)) for entry in errors)
    (harness.home.state / "problems.log").write_text("\n".join(lines))

    await page.goto(f"{url}/audit/errors")
    await expect(page.locator(".entry .grow")).to_have_text(
        ["To her chat", "In her turn", "The disk is full"]
    )
    await assert_accessible(page)
    ben = await DashboardClient(url).log_in(harness, 2002)
    ben_page = await ben.get("/audit/errors")
    assert [each.text for each in errors if each.text in ben_page.text] == [
        "The disk is full",
        "Of his job",
    ]
    assert ">Ben<" in ben_page.body, "the header names the user"

    await revoke_grant(client, "deploy one")
    ben_grants = await ben.get_text("/audit/grants")
    assert re.search("deploy two.*by Ana", ben_grants, re.S)
    assert "deploy one" not in ben_grants and "ci.test" not in ben_grants
    await revoke_grant(ben, "deploy two")
    assert (await ben.get("/audit")).body.count('class="row entry"') == 1
    assert (await ben.get("/audit/1")).status == 404

    await page.goto(f"{url}/audit")
    await expect(page.locator(".entry")).to_contain_text(
        ["Ben (dashboard)", "deploy one", "6,008 characters left out", command]
    )
    await assert_accessible(page)
    whole_request = await client.follow_link(await client.get("/audit"), "See the whole request")
    assert "middle" in whole_request.text
    assert (await page.goto(f"{url}/audit/9999")).status == 404
    await assert_accessible(page)


async def revoke_grant(client, label):
    """Submit the form of the only Revoke button for `label`."""
    forms = re.findall(
        r'action="([^"]+/revoke)"(.*?)</form>', (await client.get("/audit/grants")).body, re.S
    )
    [path] = (path for path, content in forms if label in content)
    assert (await client.post(path)).status == 200


async def test_usage_and_a_running_schedule_are_readable(harness, page, url, chat):
    db = harness.db
    for days_ago in range(9):
        spending.record_usage(db, chat, spending.Usage("big", 1000, 3000, 500, days_ago + 0.25))
        db.execute_write(
            "UPDATE spending SET at = at - ? WHERE cost = ?", days_ago * 86400, days_ago + 0.25
        )
    await page.goto(f"{url}/usage")
    await expect(page.get_by_role("cell", name="$1.25")).to_be_visible()
    await page.get_by_text("2 earlier days").click()
    await expect(page.get_by_role("cell", name="$8.25")).to_be_visible()
    await expect(page.locator(".stat b")).to_contain_text(["$38.25", "36.0k"])
    await expect(page.locator(".share").first).to_contain_text("36.0k in (27.0k cached)")
    await assert_accessible(page)

    pause, prompt_text = Pause(), "check the build, " + "and then " * 50 + "report back"
    harness.model.add_script("check the build", ["…", pause])
    job = job_editing.add_job(
        db, chat, "me", "prompt", "build", prompt_text, YEARLY | {"remaining_runs": 3}
    )
    needs = [Need("host", "ci.test")]
    job_grants.set_granted_needs(db, harness.bridge.settings, job, needs, "Ana", None)
    webhook_editing.add_webhook(db, harness.bridge.settings, chat, "me", "builds", "Triage")
    await page.goto(f"{url}/schedules?q=build")
    await expect(page.get_by_text("With no card: connect to ci.test")).to_be_visible()
    await expect(page.get_by_text("3 more times")).to_be_visible()
    assert await tap_button(page, "Pause builds") == "Paused “builds”."
    await tap_button(page, "Run now build")
    await wait_until(lambda: pause.reached)
    await page.get_by_text("Show all").click()
    await page.clock.run_for(3000)
    await expect(page.get_by_role("link", name="running")).to_be_visible()
    await expect(page.get_by_text(prompt_text)).to_be_visible()
    await assert_accessible(page)
