"""``python -m benchmarks.chart`` draws the README's chart from the rows of docs/benchmarks.md."""

import re

import matplotlib.pyplot as plt

from benchmarks.harness import ROOT

# Each bar's label, and how the first row that is meant begins.
BARS = {
    "News log to a model, against LightGBM": "News, file to saved model",
    "Best 10 of 1,000 with history, against LightGBM": "The best 10 of 1,000",
    "Every user's top 10, against implicit": "Every user's top 10, 100,000",
    "FM pass, one thread, against xLearn": "FM rank 16 |",
    "FFM pass, one thread, against xLearn": "FFM rank 4 |",
    "libffm file to FM, against xLearn": "libffm file to saved FM",
    "CSV to FM, against pandas and xLearn": "CSV to saved FM",
    "Exact L2 LR, against Snap ML": "L2, click log, no intercept",
    "Exact L1 LR, against liblinear": "L1, click log, no intercept",
    "ALS sweep, against fastFM": "ALS sweep, rank 10, click log",
}


def ratio_of(beginning, lines):
    row = next(line for line in lines if line.startswith(f"| {beginning}"))
    return float(re.search(r"([\d.]+)×", row)[1])


def main():
    lines = (ROOT / "docs" / "benchmarks.md").read_text("utf-8").splitlines()
    ratios = [ratio_of(beginning, lines) for beginning in BARS.values()]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "linrank", "font.size": 11})
    figure, axes = plt.subplots(figsize=(8, 0.36 * len(BARS) + 0.8), layout="constrained")
    bars = axes.barh(list(BARS), ratios, color="#2f6f9f", height=0.62)
    axes.bar_label(
        bars, [f"{ratio:.1f}×" for ratio in ratios], padding=4, bbox={"color": "white", "pad": 0}
    )
    axes.axvline(1, color="#444444", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("Times as fast as the peer; the line is the peer's speed")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None, "Creator": None})
    return figure


if __name__ == "__main__":
    main()
