"""MFCC against librosa, the time to verify a clip, and the memory of EM. All data is generated."""

import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import librosa
import numpy as np
import soundfile

from benchmarks.isolation import isolated, peak_memory
from benchmarks.timing import BLAS_REST, Row, against_peer, race
from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.corpus.generated import generate_recordings
from speakergraph.downloads import UnavailableError
from speakergraph.features.mfcc import HIGHEST_HERTZ, LOWEST_HERTZ, MFCC
from speakergraph.speaker.mixture import fit_mixture
from speakergraph.speaker.verifier import SpeakerVerifier


def run(quick: bool) -> list[Row]:
    rows = [_mfcc(4 if quick else 200), *_verify(quick)]
    return [*rows, _em_memory(2_000, 8) if quick else isolated(_em_memory, 10_000_000, 1024)]


def _mfcc(count: int) -> Row:
    clips = list(np.random.default_rng(0).normal(0, 0.1, (count, 40_000)).astype(np.float32))
    ours = MFCC()
    options = {"n_fft": ours.window, "hop_length": 160, "n_mels": ours.bands, "pad_mode": "reflect"}

    def peer() -> None:
        for clip in clips:
            cepstra = librosa.feature.mfcc(
                y=clip,
                sr=SAMPLE_RATE,
                n_mfcc=ours.coefficients + 1,
                fmin=LOWEST_HERTZ,
                fmax=HIGHEST_HERTZ,
                **options,
            )
            librosa.feature.delta(cepstra[1:], width=5, mode="nearest")

    seconds = race({"ours": lambda: ours(clips), "peer": peer}, rest=BLAS_REST)
    return against_peer(
        f"MFCC with deltas, {count} clips of 2.5 s", "librosa", seconds["ours"], seconds["peer"]
    )


def _verify(quick: bool) -> list[Row]:
    """From the file and the stored enrolment to the decision."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        manifest = generate_recordings(folder, speakers=7 if quick else 40, takes=1 if quick else 3)
        verifiers = {"no pretrained encoder": SpeakerVerifier(encoder="none").fit(manifest)}
        verifiers["no pretrained encoder"].save(folder / "system")
        with suppress(UnavailableError):
            verifiers["the ready verifier"] = SpeakerVerifier.load(store=folder / "enrolments")
        for verifier in verifiers.values():
            verifier.enroll("ann", sorted(folder.glob("clips/s01_neutral_*")))
        samples, _ = soundfile.read(folder / "clips/s01_sad_1.wav")
        soundfile.write(probe := folder / "probe.wav", np.resize(samples, 3 * SAMPLE_RATE), SAMPLE_RATE)
        seconds = race(
            {name: partial(each.verify, "ann", probe) for name, each in verifiers.items()}, rounds=20
        )
    return [{"case": f"verify a 3 s clip, {name}", "ours_s": taken} for name, taken in seconds.items()]


def _em_memory(count: int, components: int) -> Row:
    frames = np.random.default_rng(0).standard_normal((count, 32), np.float32)
    with peak_memory() as peak:
        seconds = race({"ours": lambda: fit_mixture(frames, components, max_iter=1)}, rounds=1, warm_up=0)
    return {
        "case": f"start and one EM pass, {components:,} Gaussians, {count:,} frames of 32",
        "ours_s": seconds["ours"],
        "megabytes_beyond_frames": peak["megabytes"] - peak["before"],
    }
