#!/usr/bin/python3
"""conform_report.py: uses conform.html in headless Chromium, and leaves screenshots beside it.

The report is of a device with markup in its name, which fails sequence.one-nak and has no CM.
"""

from report import LOOKS, assert_readable, open_browser, shown, visit
from selenium.webdriver.common.by import By


def main() -> None:
    with open_browser() as browser:
        for scheme, width in LOOKS:
            visit(browser, "conform.html", width, scheme)
            browser.save_screenshot(f"conform-{scheme}-{width}.png")
            assert shown(browser, ".conclusion") == "10 rules passed, and 1 failed."
            assert "<img src=x>" in shown(browser, "h1") and browser.find_elements(By.TAG_NAME, "img") == []
            assert "Expected one NAK for one loss" in shown(browser, "article")

            assert "Syndrome 0x60" not in shown(browser, "article")
            browser.find_element(By.CSS_SELECTOR, "article .responder.warning summary").click()
            assert "Syndrome 0x60" in shown(browser, "article")
            assert "does not declare cm" not in shown(browser)
            for row in browser.find_elements(By.CSS_SELECTOR, ".rule > summary")[-2:]:
                row.click()
            assert "does not declare cm" in shown(browser) and "Its last case" in shown(browser)
            assert_readable(browser, scheme, width)


if __name__ == "__main__":
    main()
