"""Takes one screenshot with Playwright: reads a `BrowserJob`, and prints a `BrowserReport`."""

import mimetypes
import os
import signal
import sys
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from PIL import Image
from playwright import sync_api as playwright

from bridge import processes
from bridge.features.preview import browser_jobs, project_files
from bridge.features.preview.browser_jobs import BrowserJob, BrowserReport
from config.errors import UserError

PHONE_VIEWPORT = playwright.ViewportSize(width=390, height=844)
DESKTOP_VIEWPORT = playwright.ViewportSize(width=1280, height=800)
NETWORK_IDLE_TIMEOUT_SECONDS = 5
CAPTURE_TIMEOUT_SECONDS = 15
MAX_TILE_HEIGHT = 2000
MAX_ERROR_CHARACTERS = 4000  # the bridge shortens it further, after redacting it
MAX_ORIGINS = 200
_NETWORK_FLAGS = (
    "--proxy-bypass-list=<-loopback>",  # by default, loopback bypasses a proxy
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # no DNS query, as for a prefetch
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the headless shell's name for it
)
# Chromium keeps only the last `--disable-features`, so this repeats Playwright's own.
_DISABLED_FEATURES = (
    # These start renderers for the browser's own interface, which nearly doubles the CPU time.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"),
    # These make requests that the page did not.
    *("AimEnabled", "LensOverlay", "MediaRouter", "OptimizationHints", "PreconnectToSearch"),
    *("HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "NetworkTimeServiceQuerying"),
    "msForceBrowserSignIn",
    # These interfere with automation.
    *("AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync"),
    *("DestroyProfileOnBrowserClose", "PaintHolding", "SuppressFullscreenFromUnfocusedView"),
    *("ThirdPartyStoragePartitioning", "msEdgeUpdateLaunchServicesPreferredVersion"),
)
FEATURES_FLAG = f"--disable-features={','.join(_DISABLED_FEATURES)}"


class PageCapture:
    def __init__(self, job: BrowserJob) -> None:
        self.job, self.report = job, BrowserReport()

    def run_browser(self, driver: playwright.Playwright) -> None:
        job = self.job
        inherited = ("PATH", "LANG", "TZ", "TMPDIR", processes.PROCESS_TAG_VARIABLE)
        environment = {name: os.environ[name] for name in inherited if name in os.environ}
        browser = driver.chromium.launch(
            executable_path=job.executable,
            args=[
                f"--proxy-server=socks5://127.0.0.1:{job.proxy_port}",
                FEATURES_FLAG,
                *_NETWORK_FLAGS,
            ],
            chromium_sandbox=os.geteuid() != 0,  # Chromium refuses it for root
            env={**environment, "HOME": str(job.directory)},
        )
        context = browser.new_context(
            viewport=PHONE_VIEWPORT if job.is_phone else DESKTOP_VIEWPORT,
            device_scale_factor=2 if job.is_phone else 1,
            is_mobile=job.is_phone,
            has_touch=job.is_phone,
            accept_downloads=False,
            ignore_https_errors=job.ignores_certificate_errors,
        )
        if job.files:
            context.route(f"{project_files.ORIGIN}/**", self._serve_file)
        context.on("console", self._record_console_message)
        context.on("weberror", lambda event: self._record_exception(event.error))
        context.on("request", lambda request: self._record_origin(request.url))
        page = context.new_page()
        page.on("websocket", lambda websocket: self._record_origin(websocket.url))
        self._load_page(page)
        self._capture_page(page)

    def _load_page(self, page: playwright.Page) -> None:
        page.set_default_timeout(browser_jobs.LOAD_TIMEOUT_SECONDS * 1000)
        if response := page.goto(self.job.url, wait_until="commit"):
            self.report.status = response.status
        try:
            page.wait_for_load_state("load")
        except playwright.TimeoutError:
            self.report.is_loaded = False
            return
        with suppress(playwright.TimeoutError):  # a page that polls is never idle
            page.wait_for_load_state("networkidle", timeout=NETWORK_IDLE_TIMEOUT_SECONDS * 1000)

    def _capture_page(self, page: playwright.Page) -> None:
        job, report = self.job, self.report
        # Playwright trims the clip to the page, which can be wider than a phone.
        clip = playwright.FloatRect(
            x=0, y=0, width=DESKTOP_VIEWPORT["width"], height=browser_jobs.MAX_PAGE_HEIGHT
        )
        report.image_path = job.directory / "page.png"
        page.screenshot(
            path=report.image_path,
            full_page=job.full_page,
            clip=clip if job.full_page else None,
            animations="disabled",
            timeout=CAPTURE_TIMEOUT_SECONDS * 1000,
        )
        with Image.open(report.image_path) as image:
            report.image_height = image.height
            report.is_cropped = image.height >= clip["height"] * (2 if job.is_phone else 1)
            for top in range(0, image.height, MAX_TILE_HEIGHT):
                report.tile_paths.append(path := job.directory / f"tile-{top}.png")
                bottom = min(top + MAX_TILE_HEIGHT, image.height)
                image.crop((0, top, image.width, bottom)).save(path)

    def _serve_file(self, route: playwright.Route) -> None:
        assert self.job.files
        url_path = unquote(urlsplit(route.request.url).path, errors="surrogateescape")
        try:
            path, content = self.job.files.read_url_path(url_path)
        except FileNotFoundError:
            route.fulfill(status=404, body="Not found")
        except UserError as error:
            self._record_error(f"Blocked: {url_path} {error}.")
            route.abort("blockedbyclient")
        else:
            content_type = mimetypes.guess_file_type(path)[0] or "application/octet-stream"
            route.fulfill(body=content, content_type=content_type)

    def _record_console_message(self, message: playwright.ConsoleMessage) -> None:
        url, text = message.location.get("url", ""), message.text
        if message.type != "error":
            return
        if not text.startswith("Failed to load resource"):
            self._record_error(text)
        elif not (
            url.endswith("/favicon.ico")  # the browser's own request
            or "ERR_SOCKS_" in text  # this and the next are reported with their reasons
            or "ERR_BLOCKED_BY_CLIENT" in text
        ):
            self._record_error(f"{text}: {url.removeprefix(project_files.ORIGIN)}")

    def _record_exception(self, error: playwright.Error) -> None:
        frames = (line.strip() for line in (error.stack or "").split("\n") if "    at " in line)
        location = next(frames, "").replace(project_files.ORIGIN, "")
        name = f" {error.name}" if error.name else ""
        self._record_error(f"Uncaught{name}: {error.message} {location}".rstrip())

    def _record_error(self, text: str) -> None:
        text = text[:MAX_ERROR_CHARACTERS].encode(errors="replace").decode()  # lone surrogates
        if text not in self.report.errors and len(self.report.errors) <= browser_jobs.MAX_ERRORS:
            self.report.errors.append(text)

    def _record_origin(self, url: str) -> None:
        scheme, separator, remainder = url[:500].partition("://")
        is_file = url.startswith(f"{project_files.ORIGIN}/")
        if separator and not is_file and len(self.report.origins) < MAX_ORIGINS:
            host = remainder.partition("/")[0].rpartition("@")[2]
            self.report.origins.add(f"{scheme.replace('ws', 'http')}://{host}")


def run_worker() -> None:
    # If the bridge is killed: Playwright's driver closes the browser when this process ends.
    signal.alarm(browser_jobs.TOTAL_TIMEOUT_SECONDS + 5)
    capture = PageCapture(BrowserJob.model_validate_json(sys.stdin.buffer.read()))
    with playwright.sync_playwright() as driver:
        try:
            capture.run_browser(driver)
        except playwright.Error as error:
            capture.report.failure = error.message
        output = capture.report.model_dump_json().encode()
    sys.stdout.buffer.write(output)


if __name__ == "__main__":
    run_worker()
