"""The rendered book in Chromium. `make browser-test` renders it and runs these."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import urldefrag, urlparse
from urllib.request import url2pathname

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from sphinx_external_toc.parsing import parse_toc_yaml

from cmbnb.interactive import Panel, Slider, slider_html
from cmbnb.storage import project_root

pytestmark = pytest.mark.browser

SITE = Path(os.environ.get("CMBNB_SITE", project_root() / "_build/html")).resolve()
PAGES = [Path(name).with_suffix(".html") for name in parse_toc_yaml(project_root() / "_toc.yml")]
PHONE = {"width": 390, "height": 800}

BAD_MATH = "mjx-merror, mjx-mtext[style*=red], .math:not(:has(mjx-container))"
PROSE = """() => {
    const body = document.body.cloneNode(true);
    body.querySelectorAll("pre, code, script, .math").forEach(node => node.remove());
    return body.textContent;
}"""


@pytest.fixture(scope="module")
def browser():
    programs = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    program = next(programs, None) or pytest.skip("no chromium on PATH; install it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A tab that fails its test on any outside request, failed request or script error."""
    page, faults = browser.new_page(), []
    page.route(re.compile("^https?:"), lambda route: route.abort())
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))
    yield page
    seen = list(faults)
    page.close()
    assert seen == []


def visit(page, path):
    page.goto((SITE / path).as_uri())
    page.evaluate(
        "async () => { await window.MathJax?.startup?.promise; await document.fonts.ready }"
    )


@pytest.mark.parametrize("path", PAGES, ids=str)
def test_page(page, path):
    visit(page, path)
    assert page.locator(BAD_MATH).all_text_contents() == []
    assert re.findall(r".{0,30}(?:\$|\\[a-zA-Z]{2}|\{glue).{0,30}", page.evaluate(PROSE)) == []

    for image in page.locator("article img").all():
        assert not re.fullmatch(r"|.*\.(png|svg|jpg)", image.get_attribute("alt") or "")

    for link in set(page.eval_on_selector_all("article a[href]", "all => all.map(a => a.href)")):
        address, anchor = urldefrag(link)
        if address.startswith("file:"):
            target = Path(url2pathname(urlparse(address).path)).read_bytes()
            assert not anchor or f'id="{anchor}"'.encode() in target, link

    for slider in page.locator("input[type=range]").all():
        figure = page.locator(".cmbnb-interactive").filter(has=page.locator(":focus"))
        slider.focus()
        drawings = set()
        for key in "Home", "ArrowRight", "End":
            slider.press(key)
            drawings.add(
                figure.locator("svg").evaluate_all("all => all.map(s => s.innerHTML) + ''")
            )
        assert len(drawings) > 1

    page.set_viewport_size(PHONE)
    page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")


def test_the_book_has_its_two_interactive_figures():
    texts = [(SITE / path).read_text(encoding="utf-8") for path in PAGES]
    assert sum(text.count('class="cmbnb-interactive"') for text in texts) >= 2


def test_the_front_page_fits_one_screen(page):
    page.set_viewport_size({"width": 1440, "height": 900})
    visit(page, PAGES[0])
    expect(page.locator("figure")).to_have_count(2)
    for figure in page.locator("figure").all():
        expect(figure).to_be_in_viewport(ratio=1)


def test_no_docstring_is_misread_as_a_type():
    """Sphinx takes what comes before a colon in an attribute's first line for its type."""
    assert ">Type<" not in (SITE / "docs/api.html").read_text(encoding="utf-8")


def test_the_menu_opens_on_a_phone(page):
    page.set_viewport_size(PHONE)
    visit(page, PAGES[0])
    page.locator(".primary-toggle:visible").click()
    expect(page.locator(".bd-sidenav a", has_text="The ledger")).to_be_in_viewport()


def test_sliders_draw_the_chosen_curve_and_labels_stay_text(page):
    label = '"><b>&amp;</script>'
    heights = np.arange(6.0).reshape(2, 3, 1) * np.ones(2)
    sliders = [Slider(label, [0, 1]), Slider("b", [10, 20, 30], start=19)]
    panel = Panel([0, 1], {label: heights}, label, label, ylim=(0, 5))
    page.set_content(slider_html(sliders, [panel], description=label))

    def height():
        y = page.locator("polyline").get_attribute("points").split(",")[-1]
        return 5 * (1 - float(y) / float(page.locator("svg svg").get_attribute("height")))

    expect(page.locator("output")).to_have_text(["0", "20"])
    assert height() == pytest.approx(1, abs=0.01)
    page.locator("input").first.fill("1")
    assert height() == pytest.approx(4, abs=0.01)
    assert (page.get_by_text(label, exact=True).count(), page.locator("b").count()) == (4, 0)
