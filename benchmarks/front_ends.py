"""The audio front ends against transformers and librosa, on generated clips of CREMA-D's lengths."""

import tempfile

import numpy as np
import torch

from benchmarks.timing import BLAS_REST, Row, against_peer, race
from speakergraph.features import logmel
from speakergraph.features.pretrained import PretrainedEncoder

RATE = 16_000


def run(quick: bool) -> list[Row]:
    generator = np.random.default_rng(0)
    lengths = generator.integers(1.8 * RATE, 3.3 * RATE, 4 if quick else 200) // 320 * 320
    clips = [generator.normal(0, 0.1, length).astype(np.float32) for length in lengths]
    rounds = 1 if quick else 3
    return [*_whisper(clips[: 2 if quick else 12], quick, rounds), _log_mel(clips, rounds)]


def _whisper(clips: list[np.ndarray], quick: bool, rounds: int) -> list[Row]:
    """whisper-base's shape with random weights, which cost the same and need no download."""
    from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperModel

    width = 16 if quick else 512
    sizes = {"d_model": width, "encoder_ffn_dim": 4 * width, "encoder_attention_heads": 1 if quick else 8}
    model = WhisperModel(WhisperConfig(**sizes, encoder_layers=6, decoder_layers=0)).eval()
    extractor, encoder = WhisperFeatureExtractor(), model.encoder
    positions = encoder.embed_positions.weight

    @torch.inference_mode()
    def states(samples: np.ndarray, padding: bool | str) -> torch.Tensor:
        mel = extractor(samples, sampling_rate=RATE, padding=padding, return_tensors="pt").input_features
        encoder.config.max_source_positions = frames = mel.shape[-1] // 2
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions[:frames])
        hidden = encoder(mel, output_hidden_states=True).hidden_states
        return torch.cat([hidden[layer] for layer in ours.layers])

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        ours = PretrainedEncoder(folder, level=None)
        np.testing.assert_allclose(ours.frames(clips)[0], states(clips[0], False), atol=1e-3)
        seconds = race(
            {
                "ours": lambda: ours.frames(clips),
                "transformers, as it comes (pads to 30 s)": lambda: [states(c, "max_length") for c in clips],
                "transformers, patched to the clip's length": lambda: [states(c, False) for c in clips],
            },
            rounds,
        )
    case, own = f"Whisper features of {len(clips)} clips", seconds.pop("ours")
    return [against_peer(case, peer, own, theirs) for peer, theirs in seconds.items()]


def _log_mel(clips: list[np.ndarray], rounds: int) -> Row:
    import librosa

    def peer(samples: np.ndarray) -> np.ndarray:
        bands = {"n_mels": logmel.BANDS, "fmin": logmel.LOWEST, "fmax": logmel.HIGHEST}
        power = librosa.feature.melspectrogram(
            y=samples, sr=RATE, n_fft=400, hop_length=160, pad_mode="reflect", **bands
        )
        frames = np.log(power.T + logmel.FLOOR)
        windows = frames[: len(frames) // 10 * 10].reshape(-1, 10, logmel.BANDS)
        return np.hstack([windows.mean(axis=1), windows.std(axis=1)])

    ours = logmel.LogMelEncoder(level=None)
    np.testing.assert_allclose(ours(clips[:1])[0][:10], peer(clips[0])[:10], atol=1e-3)
    seconds = race(
        {"ours": lambda: ours(clips), "peer": lambda: [peer(clip) for clip in clips]},
        3 * rounds,
        rest=BLAS_REST,
    )
    return against_peer(
        f"Log-mel features of {len(clips)} clips", "librosa", seconds["ours"], seconds["peer"]
    )
