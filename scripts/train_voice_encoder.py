"""Rebuild the shipped voice encoder from CREMA-D's train and valid speakers.

python scripts/train_voice_encoder.py crema-d/manifest.csv speakergraph/voice/shipped --device cuda
"""

import logging
from pathlib import Path

import typer

from speakergraph.speaker.listing import read_listing
from speakergraph.speaker.training import development_rows, train_voice_encoder
from speakergraph.voice.network_training import NetworkTraining


def main(manifest: Path, out: Path, device: str = "cpu", seed: int = 0, weight_decay: float = 0.1) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    train_voice_encoder(
        development_rows(read_listing(manifest)), NetworkTraining(weight_decay=weight_decay), seed, device
    ).save(out)


if __name__ == "__main__":
    typer.run(main)
