import numpy as np
import pytest

import streampr
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.curves.segments import Segments
from streampr.render.report.drawn import DrawnCurves
from streampr.render.report.tallies import find_tallies
from streampr.render.report.thinning import Thinning

RNG = np.random.default_rng(0)
ROWS = 30_000
LABELS = RNG.random(ROWS) < 0.2
LOG = {
    "label": LABELS,
    "score": (1 / (1 + np.exp(1 - 2 * LABELS - RNG.normal(size=ROWS)))).round(4),
    "group": RNG.zipf(1.3, ROWS) % 60,
    "time": RNG.uniform(0, 20 * 86_400, ROWS),
    "amount": RNG.exponential(size=ROWS),
}


@pytest.mark.parametrize("most", [20, 150, 1500])
def test_a_curve_is_thinned_among_others_as_it_is_alone(most):
    curves = streampr.evaluate(LOG, by="group", amounts="amount").group_columns.curves
    together = DrawnCurves.from_table(curves.table)
    is_kept = Thinning(together, [0.333], 7).choose_points(most)
    assert not is_kept.all()
    for index, points in enumerate(together.segments.slices()):
        curve = curves.curve(index)
        assert together.tp[points].tolist() == curve.tp.tolist()
        alone = Thinning(DrawnCurves.from_table(curve.table), [0.333], 7)
        assert is_kept[points].tolist() == alone.choose_points(most).tolist()


def test_tallies_count_the_rows_that_each_tallied_threshold_flags():
    curves = streampr.evaluate(LOG, by="group").group_columns.curves
    drawn = DrawnCurves.from_table(curves.table)
    thresholds = np.array([0.9, 0.5, 0.2, 0.7, 0.6])
    segments = Segments.from_sizes([3, 0, 2])
    members = np.arange(len(curves)) % 3
    points, counted_at = find_tallies(
        drawn, member_of_period=members, tallied_depths=-thresholds, tallied_segments=segments
    )
    tallies = zip(counted_at.tolist(), drawn.flagged[points].tolist(), strict=True)

    expected = []
    for key, member in zip(curves.keys, members, strict=True):
        before = 0
        for place in range(segments.starts[member], segments.ends[member]):
            flagged = np.sum((LOG["group"] == key) & (LOG["score"] >= thresholds[place]))
            if flagged > before:
                expected.append((place, flagged))
            before = flagged
    assert list(tallies) == expected


@pytest.mark.parametrize(
    ("question", "options"),
    [
        (streampr.evaluate, {"thresholds": [0.5], "calibration": True}),
        (streampr.evaluate, {"time": "time", "every": "1d"}),
        (streampr.choose_threshold, {"min_precision": 0.6}),
        (streampr.check, {"min_ap": 0.9}),
    ],
)
def test_only_the_groups_that_are_drawn_get_a_curve(monkeypatch, question, options):
    result = question(LOG, by="group", **options)
    made = []
    curve_of = KeyedCurves.curve

    def recorded(curves, index):
        made.append(index)
        return curve_of(curves, index)

    monkeypatch.setattr(KeyedCurves, "curve", recorded)
    assert str(result)
    assert result._repr_html_()
    assert result.to_html()
    assert len(made) < 10
