"""Lightning on two processes. The logged AP is that of all the validation rows, each once."""

import lightning
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score
from torch.utils.data import DataLoader, TensorDataset

from streampr.torch import MulticlassAveragePrecision

pixels, digits = load_digits(return_X_y=True)  # By Alpaydin and Kaynak; UCI, CC BY 4.0.
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
training, validation = TensorDataset(x[:1200], y[:1200]), TensorDataset(x[1200:], y[1200:])


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(64, 10)
        self.train_ap = MulticlassAveragePrecision(10, dataset_size=len(training))
        # Lightning pads these 597 rows to 598. With their number, the extra row is left out.
        self.val_ap = MulticlassAveragePrecision(10, dataset_size=len(validation))

    def training_step(self, batch):
        features, target = batch
        logits = self.net(features)
        self.train_ap(logits, target)
        self.log("train_ap", self.train_ap, on_step=True, on_epoch=True)
        return torch.nn.functional.cross_entropy(logits, target)

    def validation_step(self, batch):
        features, target = batch
        self.val_ap.update(self.net(features), target)
        self.log("val_ap", self.val_ap)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)

    def train_dataloader(self):
        return DataLoader(training, batch_size=50, shuffle=True)

    def val_dataloader(self):
        return DataLoader(validation, batch_size=50)


if __name__ == "__main__":
    lightning.seed_everything(0)
    model = Classifier()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model)
    logged = trainer.callback_metrics["val_ap"]
    if trainer.is_global_zero:
        expected = average_precision_score(y[1200:], model.net(x[1200:]).softmax(1).detach())
        print(f"Logged: AP {logged:.4f}. By scikit-learn, in one process: AP {expected:.4f}.")
