"""SaGMN in a plain PyTorch loop, on generated data in which every speaker has a bias of their own."""

import torch

import speakergraph as sg

WIDTHS = {"text": 16, "audio": 8}


def generated(speakers: int, emotions: dict[str, torch.Tensor]) -> tuple[dict, torch.Tensor, torch.Tensor]:
    """Replace this with your own features (a list of [steps, width] by modality), speakers and labels."""
    speaker = torch.arange(speakers).repeat_interleave(16)
    y, steps = torch.randint(3, speaker.shape), torch.randint(3, 9, speaker.shape)
    mood = torch.eye(3)[y] + 0.6 * torch.randn(speakers, 3)[speaker]
    features = {
        name: [
            mean + torch.randn(count, len(mean)) for mean, count in zip(mood @ directions, steps, strict=True)
        ]
        for name, directions in emotions.items()
    }
    return features, speaker, y


def scores(model_class: type, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    emotions = {name: torch.randn(3, width) * 0.4 for name, width in WIDTHS.items()}
    # Separate graphs, so that training never sees a test utterance.
    (features, speaker, y), test = generated(80, emotions), generated(40, emotions)
    train = sg.utterance_graph(features, speaker=speaker, y=y, k=16)

    model = model_class(WIDTHS, 3, 32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(8):
        for batch in sg.GraphLoader(train, batch_size=64, shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), batch.y).backward()
            optimizer.step()

    features, speaker, y = test
    results = {}
    # What is heard together: all of a speaker, their utterances of one emotion, or nothing.
    for name, group in {
        "whole speaker": speaker,
        "one emotion": 3 * speaker + y,
        "alone": range(len(y)),
    }.items():
        right = model.predict(sg.utterance_graph(features, speaker=group, k=16)).logits.argmax(1) == y
        results[name] = sum(float(right[y == emotion].float().mean()) for emotion in range(3)) / 3
    return results


if __name__ == "__main__":
    for model_class in (sg.AMFN, sg.SaGMN):
        figures = ", ".join(f"{name} {uar:.0%}" for name, uar in scores(model_class, seed=0).items())
        print(f"{model_class.__name__}, UAR on unseen speakers (generated data): {figures}")
