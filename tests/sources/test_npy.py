"""Files of one NumPy array."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest

from streampr import InputError, Log, replay
from streampr.sources import npy
from tests.reference import assert_is_sklearn_curve
from tests.samples import AP, LABELS, SCORES

PROBA = np.column_stack([1 - np.array(SCORES), SCORES])
PAIR = Log("scores.npy", labels="labels.npy", by_position=True)


@pytest.fixture(autouse=True)
def labels(folder, monkeypatch):
    monkeypatch.setattr(npy, "_BATCH_BYTES", 50)
    np.save("labels.npy", LABELS)


@pytest.mark.parametrize(
    "scores", [SCORES, PROBA, np.asfortranarray(PROBA), PROBA[:, 1:], np.array(SCORES, ">f8")]
)
def test_scores_and_labels_are_joined_by_position(cli, scores):
    np.save("scores.npy", scores)
    assert_is_sklearn_curve(replay(PAIR).curve(), LABELS, SCORES)
    Path("packed").write_bytes(gzip.compress(Path("scores.npy").read_bytes()))
    result = cli("eval", "packed", "--labels", "labels.npy", "--by-position", "--json")
    assert result.json["average_precision"] == pytest.approx(AP)


def test_a_column_is_named_by_its_index_or_each_class_has_one():
    rng = np.random.default_rng(0)
    proba, classes = rng.dirichlet([1, 1, 1], 30), rng.integers(3, size=30)
    np.save("scores.npy", proba)
    np.save("labels.npy", classes)
    by_class = replay(PAIR, class_scores="proba")
    for at in range(3):
        assert_is_sklearn_curve(by_class[at].curve(), classes == at, proba[:, at])
    curve = replay(PAIR, score="score[2]", pos_label=2).curve()
    assert_is_sklearn_curve(curve, classes == 2, proba[:, 2])
    with pytest.raises(InputError, match=r"score\[i\]"):
        replay(PAIR)


def test_a_named_class_needs_its_column_named_too():
    np.save("scores.npy", PROBA)
    with pytest.raises(InputError, match="does not say which is the positive class's"):
        replay(PAIR, pos_label=0)
    curve = replay(PAIR, pos_label=0, score="score[0]").curve()
    assert_is_sklearn_curve(curve, np.equal(LABELS, 0), PROBA[:, 0])


def test_one_array_may_hold_both_in_fields_or_in_columns():
    np.save("fields.npy", np.rec.fromarrays([LABELS, SCORES], names="label,score"))
    assert_is_sklearn_curve(replay("fields.npy").curve(), LABELS, SCORES)
    np.save("columns.npy", np.column_stack([LABELS, SCORES]))
    curve = replay("columns.npy", header=False, label=1, score=2).curve()
    assert_is_sklearn_curve(curve, LABELS, SCORES)
    with pytest.raises(InputError, match=r"both scores and labels are needed.*by_position"):
        replay("columns.npy")


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (np.column_stack([SCORES, SCORES]), r"row 0: .* not the probabilities of two classes"),
        ([*SCORES[:8], np.nan, 0], "row 8: score NaN"),
        (np.zeros((10, 2, 2)), r"shape \(10, 2, 2\)"),
        (0.5, r"shape \(\)"),
        (SCORES[:9], "9 .*10|10 .*9"),
    ],
)
def test_an_array_that_is_not_the_scores_is_refused(scores, message):
    np.save("scores.npy", scores)
    with pytest.raises(InputError, match=message):
        replay(PAIR)


def test_a_file_that_is_cut_short_or_holds_two_arrays_is_refused():
    np.save("scores.npy", SCORES)
    data = Path("scores.npy").read_bytes()
    damaged = {data[:-8]: "truncated", data[:20]: "cannot be read", data * 2: "several arrays"}
    for content, message in damaged.items():
        Path("scores.npy").write_bytes(content)
        with pytest.raises(InputError, match=message):
            replay(PAIR)


class LeavesAFile:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_nothing_is_unpickled():
    np.save("scores.npy", np.array([LeavesAFile()] * 10))
    with pytest.raises(InputError, match="Python objects as a pickle"):
        replay(PAIR)
    assert not Path("unpickled").exists()


def test_a_npz_file_may_hold_other_files_beside_its_arrays(tmp_path):
    path = tmp_path / "log.npz"
    np.savez(path, label=[0, 1, 1], score=[0.5, 0.9, 0.1])
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("README.txt", "The scores of Monday.")
    assert replay(path).curve().average_precision == pytest.approx((1 + 2 / 3) / 2)
