#!/usr/bin/python3
"""lessons_report.py: uses the reports of three lessons in headless Chromium.

They are victim-flow.html, goodput-vs-loss.html and lost-packet.html. Exits 1 at the first thing that fails.
"""

from selenium.webdriver import ActionChains, Chrome
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from report import LOOKS, assert_readable, open_browser, visit

RANGES = "return [...document.querySelectorAll('.chart')].map((chart) => chart.layout.xaxis.range)"

# For each arrow, how far it falls, and the words of the row at whose dot it ends.
ARROWS = """
const rows = [...document.querySelectorAll("li")];
return [...document.querySelectorAll(".slopes g[transform] line")].map((line) => {
  const box = line.getBoundingClientRect();
  const row = rows.find((row) => Math.abs(row.getBoundingClientRect().top + 13 - box.bottom) < 3);
  return [box.height, row?.innerText ?? ""];
});
"""


def check_zoom(browser: Chrome) -> None:
    visit(browser, "victim-flow.html")
    wait = WebDriverWait(browser, 60)
    wait.until(lambda _: len(browser.find_elements(By.CSS_SELECTOR, ".nsewdrag")) == 3)
    assert len(browser.find_elements(By.CSS_SELECTOR, ".map .host")) == 19
    whole = browser.execute_script(RANGES)[0]
    area = browser.find_element(By.CSS_SELECTOR, ".nsewdrag")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", area)
    ActionChains(browser).click_and_hold(area).move_by_offset(50, 0).move_by_offset(50, 0).release().perform()

    def spans() -> set[tuple[float, ...]]:
        return {tuple(span) for span in browser.execute_script(RANGES)}

    wait.until(lambda _: len(spans()) == 1 and min(spans())[0] > whole[1] / 3)
    ActionChains(browser).pause(1).double_click(area).perform()
    wait.until(lambda _: all(span[0] <= 0 and span[1] >= whole[1] for span in spans()))


def check_slopes(browser: Chrome) -> None:
    visit(browser, "lost-packet.html")
    arrows = WebDriverWait(browser, 60).until(lambda _: browser.execute_script(ARROWS))
    assert len(arrows) == 7 and all(fall > 10 for fall, _ in arrows), arrows
    assert "PSN 2 comes" in arrows[2][1] and "the NAK reports a gap" in arrows[3][1], arrows


def check_looks(browser: Chrome) -> None:
    for name in ["victim-flow.html", "goodput-vs-loss.html", "lost-packet.html"]:
        for scheme, width in LOOKS:
            visit(browser, name, width, scheme)
            assert_readable(browser, scheme, width)


def main() -> None:
    with open_browser() as browser:
        for check in [check_zoom, check_slopes, check_looks]:
            check(browser)
            print("ok", check.__name__)


if __name__ == "__main__":
    main()
