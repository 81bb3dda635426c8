"""Statistics reach the real W&B, MLflow and Lightning, each offline."""

import json
import struct
import time

import lightning
import mlflow
import pytest
import torch
import wandb
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter
from wandb.proto.wandb_internal_pb2 import Record

import statsagg as sa

WAIT_SHARE = "input_pipeline/train/wait_share"


class Items:
    def __len__(self):
        return 40

    def __getitem__(self, index):
        time.sleep(0.001)
        return torch.ones(2)


@pytest.fixture
def metrics():
    loader = sa.watch(DataLoader(Items(), batch_size=2), name="train")
    list(loader)
    for name in ["a", "a/mean", "a::b(c)", "../up", "損失", "x" * 500]:
        loader.aggregator.add_to_histogram(name, 1)
    metrics = loader.aggregator.metrics()
    assert WAIT_SHARE in metrics and len(metrics) > 12
    return metrics


@pytest.fixture
def start_wandb(tmp_path, monkeypatch):
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    # No reading of the machine, which would ask cloud metadata servers what it is.
    quiet = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True)
    yield lambda **options: wandb.init(mode="offline", settings=quiet, **options)
    wandb.teardown()


def wandb_history(folder):
    """An offline run is a LevelDB log: records in pieces, none of which crosses a 32 kB block."""
    log = next(folder.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    at, record, history = 7, b"", {}
    while at + 7 <= len(log):
        if (left := -at % 32768) and left < 7:
            at += left
        _, length, piece = struct.unpack_from("<IHB", log, at)
        record, at = record + log[at + 7 : at + 7 + length], at + 7 + length
        if piece in (1, 4):  # The whole, or the last.
            for item in Record.FromString(record).history.item:
                history[item.key or ".".join(item.nested_key)] = json.loads(item.value_json)
            record = b""
    return history


def test_wandb_takes_the_metrics(metrics, start_wandb, tmp_path):
    with start_wandb() as run:
        run.log(metrics)
    wandb.teardown()
    assert wandb_history(tmp_path).items() >= metrics.items()


def test_wandb_syncs_what_goes_through_pytorchs_writer(start_wandb, tmp_path):
    with start_wandb(sync_tensorboard=True), SummaryWriter(tmp_path / "run") as writer:
        loader = sa.watch(DataLoader(Items()), aggregator=sa.PushAggregator(writer), name="train")
        list(loader)
        loader.aggregator.close()
    wandb.teardown()
    wandb.tensorboard.unpatch()
    assert 0 < wandb_history(tmp_path)[WAIT_SHARE] <= 1


def test_mlflow_takes_the_metrics(metrics, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")  # The strictest: each name is a path.
    mlflow.set_tracking_uri((tmp_path / "mlruns").as_uri())
    with mlflow.start_run() as run:
        mlflow.log_metrics(metrics, step=1)
    assert mlflow.get_run(run.info.run_id).data.metrics == metrics


def test_lightning_logs_the_metrics_at_each_step(tmp_path):
    loader = sa.watch(DataLoader(Items(), batch_size=2), name="train")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            self.log_dict(loader.aggregator.metrics())
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    trainer = lightning.Trainer(
        max_epochs=1,
        accelerator="cpu",
        logger=CSVLogger(tmp_path),
        log_every_n_steps=1,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Model(), loader)
    assert 0 < trainer.logged_metrics[WAIT_SHARE] <= 1
    assert WAIT_SHARE in next(tmp_path.rglob("metrics.csv")).read_text()
