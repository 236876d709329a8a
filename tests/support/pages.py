"""Reports in real Chromium."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    """While it lasts, this thread has a running event loop."""
    if not (path := shutil.which("chromium")):
        pytest.skip("needs `chromium` on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def opened(browser, file, view="", width=1280, **options):
    """Fails on any message in the console, any dialogue, and any request but for the file."""
    address, complaints = Path(file).as_uri(), []
    with browser.new_context(viewport={"width": width, "height": 800}, **options) as context:
        page = context.new_page()
        page.set_default_timeout(20_000)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda it: complaints.append(str(it)))
        page.on("request", lambda it: it.url.startswith(address) or complaints.append(it.url))
        page.goto(address + view)
        yield page
        assert complaints == []


def found(page):
    return page.locator("[role=status] b")


def rows(page, title):
    table = page.locator(f'.scroller[aria-label="{title}"] tbody tr')
    return [row.split("\t") for row in table.all_inner_texts()]


def exported(page, title, kind="CSV"):
    with page.expect_download() as download:
        page.get_by_label(f"Export {title} as {kind}").click()
    return Path(download.value.path()).read_text(encoding="utf-8-sig")


def contents(file):
    text = Path(file).read_text().partition('id="contents">')[2]
    return json.loads(text.partition("</script>")[0])
