"""The two presets, and the scorers that each method fuses."""

from collections.abc import Collection
from dataclasses import dataclass

from speakergraph.errors import InputError
from speakergraph.features.mfcc import MFCC

# The views of a clip that a front end can give.
PLAIN, NORMALISED, EMBEDDING, QUALITY, SET_UP = "mfcc", "normalised mfcc", "embedding", "quality", "set-up"
# "encoder" stands for the scorers that suit the encoder.
METHODS = {
    "combined": ("supervector", "normalised-supervector", "encoder"),
    "gmm-ubm": ("gmm-ubm",),
    "svm": ("svm",),
    "svm-eap": ("svm-eap",),
    "fusion": ("gmm-ubm", "svm-eap"),
    "encoder": ("encoder",),
    "ghostvlad": ("encoder",),
}
DEFAULT_METHODS = {"default": "combined", "paper": "fusion"}
PAPER_METHODS = ("gmm-ubm", "svm", "svm-eap", "fusion")


@dataclass(frozen=True)
class Preset:
    """Settings that the methods share.

    Args:
        coefficients: MFCC; their deltas double the width.
        bands: Mel bands.
        window: Samples in a frame.
        frames: Which MFCC the paper's four systems read: ``PLAIN`` or ``NORMALISED``.
        components: Gaussians in their UBM.
        eap_rank: Emotion directions removed.
        degraded_copies: Also train on a copy of each clip heard through a random channel.
        t_norm: Normalise by the probe's scores against other speakers' models, in place of Z-norm.
    """

    coefficients: int
    bands: int
    window: int
    frames: str
    components: int
    eap_rank: int
    degraded_copies: bool
    t_norm: bool

    def mfcc(self, view: str) -> MFCC:
        return MFCC(self.coefficients, self.bands, self.window, normalise=view == NORMALISED)


PRESETS = {
    "default": Preset(40, 64, 400, PLAIN, 64, 2, degraded_copies=True, t_norm=True),
    # Bao et al. give no bands or rank. The rank was chosen on held-out speakers.
    "paper": Preset(16, 24, 320, NORMALISED, 1024, 8, degraded_copies=False, t_norm=False),
}


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"There is no {name} called {value!r}. Choose from {', '.join(choices)}.")
