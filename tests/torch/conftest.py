import pytest
import torch

from streampr.torch import counting, rows

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device.")


@pytest.fixture(params=["host", "as on a GPU", pytest.param("cuda", marks=NO_GPU)])
def device(request, monkeypatch):
    """Where tensors are put. Buffers are tiny, and CPU tensors are also reduced as a GPU's are."""
    monkeypatch.setattr(rows, "MOST_SCORES", 300)
    monkeypatch.setattr(counting, "_FEWEST_ROWS", 1)
    if request.param == "as on a GPU":
        monkeypatch.setattr(counting, "_REDUCING_DEVICES", ("cpu",))
    return "cuda" if request.param == "cuda" else "cpu"
