"""Opens the report in a real browser, inside a frame from which a script can measure it."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from shop import make_shop

CITY, MARKUP = "城市", '<img src=x onerror="document.title=1">'
VALUES = ["北京", "</td></table><script>document.title=1</script>", "$a_b^$ & co"]

PROBE = """<!doctype html><meta charset="utf-8"><pre></pre>
<iframe src="report.html" width="%d" height="900"></iframe>
<script>
onload = () => {
  const page = frames[0].document, all = (query) => [...page.querySelectorAll(query)];
  const pixels = (text) => {
    const canvas = document.createElement("canvas"), pen = canvas.getContext("2d");
    pen.font = "40px " + frames[0].getComputedStyle(page.body).fontFamily;
    pen.fillText(text, 0, 50);
    return canvas.toDataURL();
  };
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    headings: all("h2").map((each) => each.textContent),
    images: all("img").map((each) => [each.src.slice(0, 5), each.naturalWidth > 0]),
    outside: all("script, link, iframe, [href]").length,
    heat: all(".heat td[title]").map((each) => [each.title, Number(each.textContent)]),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    glyphs: new Set(["城", "市", "\\u{10FFFD}"].map(pixels)).size,
  });
};
</script>"""


@pytest.mark.parametrize("width", [1200, 380])
def test_the_page_shows_its_charts_and_keeps_text_as_text(linrank_command, tmp_path, width):
    random = np.random.default_rng(0)
    city, other, noise = random.integers(3, size=(3, 3000))
    click = random.random(3000) < np.where(city == other, 0.8, 0.2)
    values = np.array(VALUES)
    columns = {CITY: values[city], MARKUP: values[other], "noise": noise, "click": click}
    pl.DataFrame(columns).write_csv(tmp_path / "log.csv")
    linrank_command("train", "log.csv", "--label", "click", "--solver", "sgd", "-o", "model")
    measured = linrank_command("evaluate", "model", "log.csv", "--report", "report.html", "--json")

    found = measured_in_chromium(tmp_path, width)

    assert {"ROC", "Precision-recall", "Calibration", "Learning curve"} < set(found["headings"])
    assert found["images"] == [["data:", True]] * 4
    assert (found["title"], found["outside"], found["overflow"]) == ("linrank evaluation", 0, 0)
    for text in (CITY, MARKUP, *VALUES, f"{json.loads(measured.out)['auc']:.4f}"):
        assert text in found["text"]
    assert found["glyphs"] == 3, "Chinese is drawn as empty boxes"
    hottest, _ = max(found["heat"], key=lambda cell: cell[1])
    assert set(hottest.split(" × ")) == {CITY, MARKUP}


def test_the_comparison_shows_its_verdict_and_its_chart(linrank_command, tmp_path):
    log = make_shop()[0].drop("ts").rename({"click": MARKUP})
    log[:3000].write_csv(tmp_path / "log.csv")
    log[3000:].write_csv(tmp_path / "later.csv")
    for model in "fm", "lr":
        options = "--label", MARKUP, "--model", model, "--solver", "sgd"
        linrank_command("train", "log.csv", *options, "-o", model)
    linrank_command("compare", "fm", "lr", "later.csv", "--report", "report.html", fails=True)

    found = measured_in_chromium(tmp_path, 380)

    assert (found["title"], found["outside"], found["overflow"]) == ("linrank comparison", 0, 0)
    assert found["images"] == [["data:", True]]
    assert MARKUP in found["text"]
    assert "clearly worse" in found["text"]


def measured_in_chromium(folder, width):
    (folder / "probe.html").write_text(PROBE % width, "utf-8")
    chromium = shutil.which("chromium")
    assert chromium, "install chromium, and fonts-noto-cjk"
    command = [
        chromium,
        "--headless",
        "--no-sandbox",  # CI runs as root.
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",  # The page must need no network.
        "--allow-file-access-from-files",
        f"--user-data-dir={folder / 'profile'}",
        "--dump-dom",
        (folder / "probe.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=170, check=True)
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom.stdout, re.S)[1]))
