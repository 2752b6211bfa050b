"""A plain PyTorch loop that reports validation AP, and writes the curve for TensorBoard."""

import torch
from sklearn.datasets import make_classification
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.tensorboard import SummaryWriter

from streampr.torch import BinaryAveragePrecision, add_pr_curve

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
x, y = (
    torch.tensor(array, dtype=torch.float32, device=device)
    for array in make_classification(10_000, weights=[0.95], random_state=0)
)
training = DataLoader(TensorDataset(x[:8000], y[:8000]), batch_size=256, shuffle=True)
validation = DataLoader(TensorDataset(x[8000:], y[8000:]), batch_size=256)

model = torch.nn.Linear(20, 1).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
metric = BinaryAveragePrecision(dataset_size=len(validation.dataset)).to(device)

with SummaryWriter("runs/torch_loop") as writer:
    for epoch in range(3):
        for features, target in training:
            optimizer.zero_grad()
            logits = model(features)[:, 0]
            torch.nn.functional.binary_cross_entropy_with_logits(logits, target).backward()
            optimizer.step()

        metric.reset()
        with torch.no_grad():
            for features, target in validation:
                metric.update(model(features), target)  # Logits need no sigmoid.
        curve = metric.curve()
        low, high = curve.average_precision_interval()
        print(f"Epoch {epoch}: AP {metric.compute():.4f}, 95% interval [{low:.2f}, {high:.2f}]")
        add_pr_curve(writer, "validation", curve, epoch)
