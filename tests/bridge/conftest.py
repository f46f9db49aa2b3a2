import shutil

import pytest

CHROMIUM = shutil.which("chromium")
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
LOW_CPU_FLAGS = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--kiosk",  # otherwise even a headless browser paints its tabs and toolbar
]


@pytest.fixture
def shop(harness):
    """Return a second directory that is not yet a project."""
    (directory := harness.directory / "shop").mkdir()
    return directory


@pytest.fixture(scope="module")
async def chromium(tmp_path_factory):
    """Yield a browser that a module's tests share. It reaches only loopback."""
    from playwright.async_api import async_playwright

    from bridge.features.preview.browser_worker import FEATURES_FLAG

    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    environment = {"HOME": str(tmp_path_factory.mktemp("chromium")), "PATH": "/usr/bin:/bin"}
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=CHROMIUM,
            args=[*OFFLINE_FLAGS, *LOW_CPU_FLAGS, FEATURES_FLAG],
            env=environment,
        )
        yield browser
        await browser.close()


@pytest.fixture
def cached_static_files(monkeypatch):
    """Let the browser cache /static/, which it would otherwise revalidate at each navigation."""
    from bridge.web import server

    add_headers = server._add_headers

    async def add_headers_with_max_age(request, response):
        await add_headers(request, response)
        if request.path.startswith("/static/"):
            response.headers["Cache-Control"] = "max-age=3600"

    monkeypatch.setattr(server, "_add_headers", add_headers_with_max_age)


@pytest.fixture
async def page(chromium, harness, cached_static_files):
    """Yield a 360 px wide page. A script error or a CSP violation fails the test."""
    viewport, errors = {"width": 360, "height": 700}, []
    page = await chromium.new_page(viewport=viewport, reduced_motion="reduce")
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda line: line.type == "error" and errors.append(line.text))
    yield page
    await page.close()
    assert not [error for error in errors if not error.startswith("Failed to load resource")]
