"""The training loop, with early stopping and a checkpoint after every epoch."""

import logging
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from speakergraph.emotion.losses import BalancedLoss
from speakergraph.emotion.mixup import mix_up
from speakergraph.emotion.network import Network
from speakergraph.emotion.processes import launch
from speakergraph.emotion.rating_network import RatingLoss, RatingNetwork, correlations
from speakergraph.emotion.settings import Settings
from speakergraph.errors import InputError
from speakergraph.graph.data import UtteranceGraph
from speakergraph.graph.loader import GraphLoader
from speakergraph.metrics.emotion import uar
from speakergraph.progress import tracked
from speakergraph.storage import load_tensors, save_tensors

logger = logging.getLogger(__name__)

DEFAULT_UPDATES, FEWEST_EPOCHS, MOST_EPOCHS = 800, 4, 40
PRETRAINED_WIDTH = 384
WARM_UP_SHARE = 0.1
SECONDS_BETWEEN_REPORTS = 5


class Training(torch.nn.Module):
    """Trains each model of ``network``, and keeps the weights of its best epoch on valid.

    Each epoch seeds its own batches and dropout, so a resumed run ends exactly as an unbroken one.
    """

    def __init__(
        self,
        network: Network,
        settings: Settings,
        train: UtteranceGraph,
        valid: UtteranceGraph,
        checkpoint: Path | None,
    ) -> None:
        super().__init__()
        self.network, self.settings, self.checkpoint = network, settings, checkpoint
        self.train_graph, self.valid_graph = train, valid
        binary = network.multi_label or settings.model_per_emotion
        self.measure = "correlation" if isinstance(network, RatingNetwork) else "UAR"
        self.loss = (
            RatingLoss(train.y, train.get("weight"))
            if isinstance(network, RatingNetwork)
            else BalancedLoss(train.y, len(network.offset), binary, train.get("weight"))
        )
        self.loader = GraphLoader(train, settings.batch_size, shuffle=True)
        self.epochs = settings.epochs or _default_epochs(len(self.loader), len(network.standardize.mean))
        self.next_report = 0.0
        self.history: list[list[float]] = []
        self.scores: list[list[float]] = []
        self.best = [_snapshot(member) for member in network.members]
        self.stored = load_tensors(checkpoint) if checkpoint and checkpoint.exists() else {}
        if self.stored:
            self.history, self.scores = self.stored["history"].tolist(), self.stored["scores"].tolist()
            network.load_state_dict(self._stored_part("network"))
            self.best = [self._stored_part(f"best{at}") for at in range(len(self.best))]
            logger.info("Resuming after epoch %d.", len(self.history))

    def run(self, device: torch.device, devices: int, nodes: int) -> list[dict[str, float]]:
        """Train to the end, leave the best weights in the network, and return each epoch's figures."""
        self.to(launch(device, devices, nodes))
        self.processes = devices * nodes
        self.rank = torch.distributed.get_rank() if self.processes > 1 else 0
        self.optimizer = self._optimizer()
        loss_of = DistributedDataParallel(self, broadcast_buffers=False) if self.processes > 1 else self
        while not self._is_done():
            self.validate(self.train_epoch(loss_of))
        for member, state in zip(self.network.members, self.best, strict=True):
            member.load_state_dict(state)
        columns = ("epoch", "train_loss", "valid_loss", f"valid_{self.measure.lower()}")
        return [{**dict(zip(columns, row, strict=True)), "epoch": int(row[0])} for row in self.history]

    def _optimizer(self) -> torch.optim.Optimizer:
        weights = list(self.network.parameters())
        fast: dict[str, Any] = {"fused": True} if self.settings.optimizer == "AdamW" else {"foreach": True}
        optimizer = getattr(torch.optim, self.settings.optimizer)(
            weights, self.settings.learning_rate, weight_decay=self.settings.weight_decay, **fast
        )
        if self.stored:
            state = {at: self._stored_part(f"optimizer{at}") for at in range(len(weights))}
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
        return optimizer

    def train_epoch(self, loss_of: torch.nn.Module) -> float:
        """Return the mean loss. All processes draw the same plan, and each takes a share of every batch."""
        self.network.train()
        torch.manual_seed(self.seed_of_epoch(1 + self.rank))
        self.loader.generator = torch.Generator().manual_seed(self.seed_of_epoch(0))
        plan, total = self.loader.plan(), torch.zeros((), device=self.network.offset.device)
        for index, nodes in enumerate(plan if self.rank else tracked(plan, f"Epoch {len(self.history) + 1}")):
            if self.settings.anneal:
                done = (len(self.history) + (index + 0.5) / len(plan)) / self.epochs
                rate = min(done / WARM_UP_SHARE, (1 + math.cos(math.pi * done)) / 2)
                self.optimizer.param_groups[0]["lr"] = self.settings.learning_rate * rate
            share = nodes.tensor_split(self.processes)[self.rank]
            # Every process must take part in every update.
            total += self.update(loss_of, self.loader.batch(share if len(share) else nodes).to(total.device))
        if self.processes > 1:
            torch.distributed.all_reduce(total)
            # Each process has kept running means of its own share.
            for buffer in self.network.members.buffers():
                torch.distributed.broadcast(buffer, 0)
        return float(total) / len(plan) / self.processes

    def update(self, loss_of: torch.nn.Module, batch: UtteranceGraph) -> Tensor:
        batch, targets = self.network.standardize(batch), self.loss.targets(batch.y, batch.get("weight"))
        if self.settings.mixup:
            targets = mix_up(batch, targets, self.settings.mixup)
        self.optimizer.zero_grad()
        loss = loss_of(batch, targets)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def seed_of_epoch(self, stream: int) -> int:
        return int(
            np.random.SeedSequence([self.settings.seed, len(self.history), stream]).generate_state(1)[0]
        )

    def forward(self, batch: UtteranceGraph, targets: Tensor) -> Tensor:
        views = zip(*(member.training_logits(batch) for member in self.network.models), strict=True)
        return torch.stack(
            [self.loss(torch.cat(logits, 1), targets, batch.get("rivals")) for logits in views]
        ).mean()

    def validate(self, train_loss: float) -> None:
        """Score the epoch, keep the models that it bettered, and save the checkpoint."""
        if not math.isfinite(train_loss):
            raise InputError("Training diverged: its loss is not finite. Lower the learning rate.")
        (reading,) = self.network.read([self.valid_graph], distributed=self.processes > 1)
        valid_loss = self.loss(
            reading.logits, self.loss.targets(self.valid_graph.y.to(reading.logits.device))
        )
        scores = self._valid_scores(reading.logits.cpu())
        self.history.append(
            [len(self.history) + 1, train_loss, float(valid_loss.mean()), float(np.mean(scores))]
        )
        self.scores.append(scores)
        for at, member in enumerate(self.network.members):
            if self._epochs_since_best()[at] == 0:
                self.best[at] = _snapshot(member)
        if self.rank == 0:
            score = f"{100 * np.mean(scores):.1f}" if self.measure == "UAR" else f"{np.mean(scores):.3f}"
            figures = (len(self.history), self.epochs, train_loss, self.measure, score)
            # A small study has dozens of runs, each of dozens of short epochs.
            if self._is_done() or time.monotonic() > self.next_report:
                logger.info("Epoch %d of %d: train loss %.3f, valid %s %s", *figures)
                self.next_report = time.monotonic() + SECONDS_BETWEEN_REPORTS
            self._save()

    def _valid_scores(self, logits: Tensor) -> list[float]:
        """Each model's UAR, or its correlation with the ratings, whose scale is fitted afterwards."""
        y = self.valid_graph.y
        if isinstance(self.loss, RatingLoss):
            return [float(part.mean()) for part in correlations(logits, y).chunk(len(self.best))]
        if not self.loss.binary:
            return [uar(y, logits.argmax(1))]
        parts = zip(
            *(values.chunk(len(self.best), 1) for values in (self.loss.columns(y), logits > 0)), strict=True
        )
        return [np.nan_to_num(uar(truth, said)) for truth, said in parts]

    def _epochs_since_best(self) -> np.ndarray:
        """For each model. A tie goes to the later epoch, whose rate is lower."""
        return np.array(self.scores)[::-1].argmax(axis=0)

    def _is_done(self) -> bool:
        out_of_patience = bool(self.scores) and bool(
            self._epochs_since_best().min() >= self.settings.patience
        )
        return out_of_patience or len(self.history) >= self.epochs

    def _save(self) -> None:
        if self.checkpoint is None:
            return
        parts = {"network": self.network.state_dict()}
        parts |= {f"best{at}": state for at, state in enumerate(self.best)}
        parts |= {f"optimizer{at}": state for at, state in self.optimizer.state_dict()["state"].items()}
        arrays = {
            f"{part}/{name}": value.cpu().numpy()
            for part, state in parts.items()
            for name, value in state.items()
        }
        save_tensors(
            self.checkpoint, {**arrays, "history": np.array(self.history), "scores": np.array(self.scores)}
        )

    def _stored_part(self, part: str) -> dict[str, Tensor]:
        keys = [key for key in self.stored if key.startswith(f"{part}/")]
        return {key.removeprefix(f"{part}/"): torch.tensor(self.stored[key]) for key in keys}


def _default_epochs(updates_per_epoch: int, width: int) -> int:
    """Wide features come from a pretrained model and are soon fitted; narrow ones leave more to learn."""
    updates = DEFAULT_UPDATES * min(4, max(1, PRETRAINED_WIDTH / width))
    return min(MOST_EPOCHS, max(FEWEST_EPOCHS, round(updates / updates_per_epoch)))


def _snapshot(module: torch.nn.Module) -> dict[str, Tensor]:
    return {name: value.detach().to("cpu", copy=True) for name, value in module.state_dict().items()}
