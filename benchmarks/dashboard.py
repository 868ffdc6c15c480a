"""How soon a campaign's page is usable, and how large its report is: at 25,000 frames, and at 10 million.

Usage: python -m benchmarks.dashboard [FOLDER ...]    (folders that hold a campaign, in place of those two)
"""

import argparse
import shutil
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.large_campaign import grow
from benchmarks.recorded_slots import Recording
from benchmarks.scale import record
from tests.server.browsing import chromium
from tests.server.conftest import TOKEN, serving
from tsdar_server.db.database import Database

VISITS = 3
SEGMENTS = 100_000
# When, after navigation began, the answer was on the page, and when the first map was drawn as well.
TIMER = """
new MutationObserver(() => {
  if (document.querySelector(".headline")) window.answered ??= performance.now();
  if (document.querySelector(".map .point")) window.drawn ??= performance.now();
}).observe(document, { childList: true, subtree: true });
"""


def visit(browser, url):
    """With an empty cache."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.add_init_script(f"sessionStorage.token = '{TOKEN}'; {TIMER}")
        page = context.new_page()
        page.goto(url, wait_until="commit")
        page.wait_for_function("() => window.drawn", polling=200, timeout=120_000)
        return page.evaluate("[answered / 1000, drawn / 1000]")


def measure(browser, folder, scratch):
    with serving(folder, "--workers", "1") as api:
        campaign = api.all("/campaigns")[0]
        if campaign["status"] == "running":
            api.ok("POST", f"/campaigns/{campaign['id']}/pause")
        began = time.perf_counter()
        size = (scratch / "report.html").write_bytes(api.get(f"/campaigns/{campaign['id']}/report").content)
        found = {
            "frames": campaign["frames"],
            "report, MB": size / 1e6,
            "report, s": time.perf_counter() - began,
        }
        pages = {
            "dashboard": f"{api.root}/?campaign={campaign['id']}",
            "report": (scratch / "report.html").as_uri(),
        }
        for name, url in pages.items():
            answered, drawn = map(
                statistics.median, zip(*(visit(browser, url) for _ in range(VISITS)), strict=True)
            )
            found |= {f"{name}'s answer, s": answered, f"{name}'s first map, s": drawn}
    return found


def small_and_large(scratch):
    recorded, large = record(scratch / "small"), scratch / "large"
    shutil.copytree(recorded.parent, large)
    with closing(Database(f"sqlite:///{large}/tsdar.db")) as database:
        grow(database, Recording(recorded), SEGMENTS)
    return recorded.parent, large


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        folders = parser.parse_args().folders or small_and_large(Path(scratch))
        found = [measure(browser, folder, Path(scratch)) for folder in folders]
    for name in found[0]:
        print(f"{name:28}", *(f"{each[name]:14,.2f}" for each in found))


if __name__ == "__main__":
    main()
