"""A URI is shown without its user part and its query. No scheme here leads to a network."""

import fsspec
import pytest

from streampr import ExactPR, InputError, Log, load, replay
from streampr.inputs.errors import redacted
from streampr.storage import shown_name

FORMS = [
    "nosuch://lake/log.csv?X-Amz-Expires=60&X-Amz-Signature=hunter2",
    "nosuch://lake/log.csv?code=a@b&se=12:30&x=hunter2#more",
    "nosuch://lake/log.csv?hunter2",
    "nosuch://hunter2@lake/log.csv",
    "nosuch://me@example.org:hunter2@lake/log.csv?a=1",
    "nosuch://hunter2:a/b?c+d@lake/log.csv",
    "nosuch://me:a hunter2@lake/log.csv?a=b hunter2",
]


@pytest.mark.parametrize("uri", FORMS)
def test_no_error_or_repr_shows_them(uri, cli):
    assert shown_name(uri) == "nosuch://lake/log.csv"
    texts = [repr(Log(uri)), repr(Log([uri])), cli("eval", uri).err]
    for work in (replay, load, ExactPR().save):
        with pytest.raises(InputError) as caught:
            work(uri)
        texts.append(repr(caught.value))
    assert all("nosuch://lake/log.csv" in text and "hunter2" not in text for text in texts), texts


def test_the_rest_of_a_sentence_and_a_glob_stay():
    text = """Is it? 's3://k:1/2@b/my logs/d=?/x?a=1', "gs://b?t=2". Did you mean "c"? No."""
    assert redacted(text) == """Is it? 's3://b/my logs/d=?/x', "gs://b". Did you mean "c"? No."""


@pytest.mark.parametrize("failing", ["info", "_open"])
def test_an_error_of_a_file_system_loses_them_too(monkeypatch, failing):
    store = fsspec.filesystem("memory", skip_instance_cache=True)
    monkeypatch.setattr(store, "store", {})
    store.pipe("/log.csv?sig=hunter2", b"label,score\n1,0.5\n")

    def fail(path, *_, **__):
        raise RuntimeError(f"403 for {path}")

    monkeypatch.setattr(store, failing, fail)
    with pytest.raises(InputError, match=r"403 for /log\.csv") as caught:
        replay(Log("memory:///log.csv?sig=hunter2", filesystem=store))
    assert "hunter2" not in repr(caught.value)
