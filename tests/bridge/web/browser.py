"""Helpers for the dashboard's tests in Chromium. The `page` fixture is in `conftest.py`."""

import json

import anyio
from axe_playwright_python.base import AXE_SCRIPT
from playwright.async_api import expect

from tests.bridge.web.dashboard_client import DashboardClient

expect.set_options(timeout=30_000)
TAP_GUARD_MS = 700
COLOUR_RULES = ["color-contrast", "link-in-text-block"]  # the themes differ only in colour
# axe-core waits on timers, so it gets a `setTimeout` that a paused clock does not stop.
# Only serious and critical rules are enabled.
LOAD_AXE = f"""() => {{
  const setTimeout = (callback, delay = 0) => void scheduler.postTask(callback, {{ delay }});
  {AXE_SCRIPT}
  const lesserRules = axe._audit.rules.filter((rule) => /minor|moderate/.test(rule.impact));
  axe.configure({{ rules: lesserRules.map(({{ id }}) => ({{ id, enabled: false }})) }});
}}"""
LIST_VIOLATIONS = """async (options) => {
  const { violations } = await axe.run({ resultTypes: ["violations"], preload: false, ...options });
  return violations
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""


async def log_in(page, harness, url):
    """Give `page` the first owner's session, with no navigation. Return a client that shares it."""
    client = await DashboardClient(url).log_in(harness)
    name, _, value = client.cookie.partition("=")
    await page.context.add_cookies([{"name": name, "value": value, "url": url}])
    state = json.dumps({"key": client.key})
    await page.add_init_script(f"localStorage.turnbridge ??= {state!r}")
    return client


async def assert_accessible(page):
    """Assert that `page` fits its width, and has no serious axe-core violation in either theme."""
    # Chromium caches this compilation. `page.evaluate` would serialize and compile it each time.
    session = await page.context.new_cdp_session(page)
    result = await session.send("Runtime.evaluate", {"expression": f"({LOAD_AXE})()"})
    assert "exceptionDetails" not in result, result
    await session.detach()
    for theme, options in (("dark", {"runOnly": COLOUR_RULES}), ("light", {})):
        await page.emulate_media(color_scheme=theme)
        await expect(page.locator("html")).to_have_attribute("data-theme", theme)
        violations = await page.evaluate(LIST_VIOLATIONS, options)
        assert not violations, f"{page.url} in {theme}: " + "\n".join(violations)
    width = await page.evaluate("document.documentElement.scrollWidth")
    assert width == page.viewport_size["width"], page.url


async def pause_clock(page):
    """Stop the page's timers, so that no poll or timeout can race with the test."""
    await page.clock.install(time=0)
    await page.clock.pause_at(86400)


async def refresh_page(page):
    """Poll now, and let the tap guard expire. The clock must be paused."""
    await page.evaluate("refreshPage()")
    await page.clock.run_for(TAP_GUARD_MS)


async def wait_for_action(page):
    while await page.evaluate("pendingForms.size"):
        await anyio.sleep(0.02)


async def tap_button(page, name):
    """Tap the button `name`, and return the toast once the tap guard has expired."""
    await refresh_page(page)
    await page.get_by_role("button", name=name, exact=True).click()
    await wait_for_action(page)
    await page.clock.run_for(TAP_GUARD_MS)
    return await page.get_by_role("status").inner_text()


async def double_tap_button(page, name):
    """Tap the button `name`, and the same point 250 ms after the patch. Return the toast."""
    await refresh_page(page)
    button = page.get_by_role("button", name=name, exact=True).first
    await button.scroll_into_view_if_needed()
    box = await button.bounding_box()
    for _ in range(2):
        await page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        await wait_for_action(page)
        await page.clock.run_for(250)
    return await page.get_by_role("status").inner_text()
