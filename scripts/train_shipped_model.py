"""Rebuild the shipped emotion model: python scripts/train_shipped_model.py crema-d/manifest.csv

It is the default run, seed 0. The manifest's test speakers take no part in it.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from speakergraph.emotion.recognizer import SHIPPED_RUN, EmotionRecognizer

with tempfile.TemporaryDirectory() as folder:
    EmotionRecognizer(device="cpu").fit(sys.argv[1]).save(Path(folder) / "run")
    shutil.copytree(Path(folder) / "run", SHIPPED_RUN, dirs_exist_ok=True)
