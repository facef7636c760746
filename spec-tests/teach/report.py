#!/usr/bin/python3
"""report.py: uses four reports in headless Chromium, and leaves screenshots beside them.

capture.html is of rc-seq-nak-v4.pcap, markup.html has markup in its title, comment.html has it in
a packet's comment, and large.html is of a million packets. Exits 1 at the first thing that fails.
"""

import re
from pathlib import Path

from selenium.webdriver import ActionChains, Chrome, ChromeOptions, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

MARKUP = "<img src=x onerror=\"document.title='run'\"></script>&amp;"
LOOKS = [("light", 1000), ("dark", 1000), ("light", 320)]

# The colour of each piece of text, and that of the nearest background behind it.
COLOURS = """
const back = (node) => {
  const colour = getComputedStyle(node).backgroundColor;
  return colour.startsWith("rgba") ? back(node.parentElement) : colour;
};
const texts = document.querySelectorAll("h1, h2, p, a[href]:not([tabindex]), dt, dd, .arrow, .time, .badge, td");
return [...texts].map((node) => [getComputedStyle(node).color, back(node)]);
"""


def luminance(colour: str) -> float:
    """As WCAG 2 defines it."""
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in parts]
    return float(0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2])


def visit(browser: Chrome, name: str, width: int = 1000, scheme: str = "light") -> None:
    screen = {"width": width, "height": 1100, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
    browser.get("about:blank")
    browser.get(Path(name).resolve().as_uri())
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map((it) => it.name)")
    assert all(name.startswith("data:") for name in loaded), loaded
    assert browser.get_log("browser") == []


def shown(browser: Chrome, selector: str = "body") -> str:
    return " ".join(browser.find_element(By.CSS_SELECTOR, selector).text.split())


def press(browser: Chrome, keys: str) -> str:
    ActionChains(browser).send_keys(keys).perform()
    return " ".join(browser.switch_to.active_element.text.split())


def check_mouse(browser: Chrome) -> None:
    visit(browser, "capture.html")
    assert "1 sequence NAK" in shown(browser) and "Syndrome" not in shown(browser)
    browser.find_element(By.ID, "f5").click()
    assert "Syndrome 0x60" in shown(browser) and "PSN 257 (0x101)" in shown(browser)

    marks = {"request": 4, "again": 3, "nak": 1, "response": 1}
    for mark, count in marks.items():
        assert len(browser.find_elements(By.CSS_SELECTOR, f".area .{mark}")) == count, mark
    browser.find_element(By.LINK_TEXT, "Go to frame 6").click()
    browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
    assert "Frame 6" in shown(browser, "#f6 + .headers")


def check_keyboard(browser: Chrome) -> None:
    visit(browser, "capture.html")
    assert press(browser, Keys.TAB) == "Go to frame 5"
    assert "SEND First" in press(browser, "j")
    assert "SEND Middle" in press(browser, Keys.TAB)
    assert "NAK Sequence" in press(browser, "n")
    press(browser, Keys.ENTER)
    assert "Syndrome 0x60" in shown(browser)
    assert "SEND Last" in press(browser, "k")
    assert "NAK Sequence" in press(browser, "nnp")


def assert_readable(browser: Chrome, scheme: str, width: int) -> None:
    overflow = "const page = document.documentElement; return page.scrollWidth - page.clientWidth"
    assert browser.execute_script(overflow) == 0, f"it scrolls sideways at {width} px"
    for ink, paper in browser.execute_script(COLOURS):
        assert (luminance(paper) < 0.1) == (scheme == "dark"), paper
        low, high = sorted([luminance(ink), luminance(paper)])
        assert (high + 0.05) / (low + 0.05) >= 4.5, f"{ink} on {paper} is hard to read"


def check_looks(browser: Chrome) -> None:
    for scheme, width in LOOKS:
        visit(browser, "capture.html", width, scheme)
        browser.find_element(By.ID, "f5").click()
        browser.save_screenshot(f"{scheme}-{width}.png")
        assert_readable(browser, scheme, width)


def check_markup(browser: Chrome) -> None:
    for name, place in [("markup.html", "h1"), ("comment.html", "#f1 + .headers")]:
        visit(browser, name)
        browser.find_element(By.ID, "f1").click()
        assert MARKUP in shown(browser, place), shown(browser, place)
        assert browser.find_elements(By.TAG_NAME, "img") == [] and browser.title != "run"


def check_large(browser: Chrome) -> None:
    visit(browser, "large.html")
    assert "1,000,000 RoCEv2 packets" in shown(browser, ".remark")
    assert browser.execute_script("return document.querySelectorAll('*').length") < 60_000
    assert "PSN" in press(browser, "n")
    browser.save_screenshot("large.png")


def open_browser() -> Chrome:
    options = ChromeOptions()
    # The pages are files, and the browser itself is to reach no host.
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", *offline]:
        options.add_argument(flag)
    return Chrome(service=Service("/usr/bin/chromedriver"), options=options)


def main() -> None:
    with open_browser() as browser:
        for check in [check_mouse, check_keyboard, check_looks, check_markup, check_large]:
            check(browser)
            print("ok", check.__name__)


if __name__ == "__main__":
    main()
