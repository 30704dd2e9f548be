"""Generated inputs that several benchmarks share."""

import torch

import speakergraph as sg

PAPER_WIDTHS = {"text": 300, "audio": 74, "visual": 711}
PAPER_HIDDEN = {"text": 128, "audio": 64, "visual": 256}
LONGEST = 50
PER_CENTRE = 10


def mosei_like_lengths(count: int, seed: int = 0) -> torch.Tensor:
    """Log-normal sentence lengths with a mean of 21 steps, cut at 50."""
    generator = torch.Generator().manual_seed(seed)
    return torch.empty(count).log_normal_(2.92, 0.58, generator=generator).round().clamp(1, LONGEST).long()


def clustered_voices(count: int, width: int = 192) -> torch.Tensor:
    """Unit vectors: a standard normal centre for each 10 in a row, plus noise of deviation 0.8."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(-(-count // PER_CENTRE), width, generator=generator)
    vectors = (
        torch.randn(count, width, generator=generator)
        .mul_(0.8)
        .add_(centres[torch.arange(count) // PER_CENTRE])
    )
    return torch.nn.functional.normalize(vectors, out=vectors)


def same_centre_recall(neighbours: torch.Tensor, listeners: torch.Tensor) -> float:
    """The share of the pairs of :func:`clustered_voices` with one centre that these edges join."""
    pairs = (int(listeners.max()) + 1) * (PER_CENTRE - 1)
    return int((neighbours // PER_CENTRE == listeners // PER_CENTRE).sum()) / pairs


def padded_batch(lengths: torch.Tensor) -> tuple[dict[str, torch.Tensor], sg.UtteranceGraph]:
    """A batch of four speakers at the paper's widths: padded to 50 steps, and as a graph."""
    padded = {name: torch.randn(len(lengths), LONGEST, width) for name, width in PAPER_WIDTHS.items()}
    speaker, y = torch.arange(len(lengths)) % 4, torch.randint(6, (len(lengths),))
    return padded, sg.utterance_graph(padded, lengths=lengths, speaker=speaker, y=y)
