"""SaGMN in a plain PyTorch loop, on generated data in which every speaker has a bias of their own."""

import torch

import speakergraph as sg

torch.manual_seed(0)
WIDTHS = {"text": 16, "audio": 8}
EMOTIONS = {name: torch.randn(3, width) * 0.4 for name, width in WIDTHS.items()}


def generated_graph(speakers: int) -> sg.UtteranceGraph:
    """Replace this with your own features: for each modality, a list of [steps, width] arrays."""
    speaker = torch.arange(speakers).repeat_interleave(16)
    y, steps = torch.randint(3, speaker.shape), torch.randint(3, 9, speaker.shape)
    mood = torch.eye(3)[y] + 0.6 * torch.randn(speakers, 3)[speaker]
    features = {
        name: [
            mean + torch.randn(count, len(mean)) for mean, count in zip(mood @ directions, steps, strict=True)
        ]
        for name, directions in EMOTIONS.items()
    }
    return sg.utterance_graph(features, speaker=speaker, y=y, k=16)


# Separate graphs, so that training never sees a test utterance.
train, test = generated_graph(80), generated_graph(40)

for model in (sg.AMFN(WIDTHS, 3, 32), sg.SaGMN(WIDTHS, 3, 32)):
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(8):
        for batch in sg.GraphLoader(train, batch_size=64, shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), batch.y).backward()
            optimizer.step()
    accuracy = (model.predict(test).logits.argmax(1) == test.y).float().mean()
    print(f"{type(model).__name__}: {accuracy:.0%} right on unseen speakers (generated data)")
