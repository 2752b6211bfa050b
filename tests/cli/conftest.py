import pytest

from tests.samples import LABELS, SCORES


@pytest.fixture
def log(folder):
    """The worked example as a CSV file."""
    path = folder / "log.csv"
    path.write_text("label,score\n" + "".join(map("{},{}\n".format, LABELS, SCORES)))
    return path
