import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from streampr import ExactPR
from streampr.render.charts import Chart, Series
from streampr.render.plot import draw
from tests.samples import AP, filled, model


def test_the_steps_enclose_the_average_precision():
    ax = Figure().subplots()
    assert filled(ExactPR()).curve().plot(ax, "mine", iso_f1=True, color="red") is ax
    steps, chance, *contours = ax.get_lines()
    recall, precision = steps.get_path().vertices.T
    assert np.trapezoid(precision, recall) == pytest.approx(AP)
    assert (steps.get_color(), chance.get_ydata()[0]) == ("red", 0.5)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["mine", "Chance level"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Recall", "Precision")
    recall, precision = contours[0].get_data()
    assert 2 * precision * recall / (precision + recall) == pytest.approx(0.2)


def test_thinning_keeps_the_top_and_bottom_of_every_column_of_pixels():
    labels, scores = model(1_000_000, prevalence=0.3)
    tp = np.cumsum(labels[np.argsort(-scores)])
    rises = np.flatnonzero(np.diff(tp, prepend=0))
    recall, precision = (
        filled(ExactPR(), labels, scores)
        .curve()
        .plot(Figure().subplots())
        .get_lines()[0]
        .get_data()
    )

    def envelope(recall, precision):
        starts = recall.searchsorted(np.arange(2000) / 2000)
        return np.array([end.reduceat(precision, starts) for end in (np.minimum, np.maximum)])

    assert len(recall) < 20_000
    assert envelope(recall, precision) == pytest.approx(
        envelope(tp[rises] / tp[-1], tp[rises] / (rises + 1))
    )


def test_the_command_writes_png_and_svg_with_names_as_text(cli, folder):
    (folder / "log").write_text("g,label,score\n$\\bad{$<b>,1,0.5\n_x,0,0.7\n")
    for name in ("p.png", "p.svg"):
        assert cli("eval", "log", "--by", "g", "--plot", name).status == 0
    assert (folder / "p.png").read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse("p.svg").getroot().tag.endswith("svg")
    assert "_x: AP = n/a" in (folder / "p.svg").read_text()


def test_a_plot_over_time_names_the_group_that_fell_and_counts_the_rest(cli, folder):
    labels, scores = model(24_000)
    region, day = np.arange(24_000) % 12, np.arange(24_000) // 4000
    scores = np.where((region == 11) & (day > 3), -scores, scores)
    log = {"label": labels, "score": scores, "region": region + 100, "t": 1.8e9 + 86_400 * day}
    pd.DataFrame(log).to_parquet("log")
    flags = "--by", "region", "--time", "t", "--every", "1d", "--where", "t > 0"
    assert cli("eval", "log", *flags, "--plot", "p.svg").status == 0
    texts = re.findall("<!-- (.*?) -->", (folder / "p.svg").read_text())
    assert next(text for text in texts if re.fullmatch(r"1\d\d", text)) == "111"
    assert {"All rows", "11 others"} < set(texts)
    assert "log; score column: score; where: t &gt; 0" in texts


def test_long_names_are_shortened_and_still_differ(cli, folder):
    names = [f"{'x' * 70}zone{n}{'y' * 80}" for n in range(5)]
    rows = "".join(f"{n % 2},0.{n},{names[n % 5]}\n" for n in range(10))
    (folder / "log.csv").write_text("label,score,g\n" + rows)
    assert "Warning" not in cli("eval", "log.csv", "--by", "g", "--plot", "p.svg").err
    legend = re.findall(r"<!-- (x.*): AP", (folder / "p.svg").read_text())
    assert len(set(legend)) == 5
    assert max(map(len, legend)) < 40


def test_logarithmic_axes_share_their_decades_and_leave_out_zero():
    series = Series("", [0, 0.002, 0.03, 0.5], [0.1, 0, 0.02, 0.4], [(0, 1)] * 4)
    ax = draw(Chart("", "x", "y", [series], is_logarithmic=True), Figure().subplots())
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert ax.get_xlim() == ax.get_ylim() == (0.01, 1)
    assert {"0.01", "0.1", "1"} <= {label.get_text() for label in ax.get_xticklabels()}
