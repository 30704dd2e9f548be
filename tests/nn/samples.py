import torch

import speakergraph as sg

WIDTHS = {"text": 5, "face": 7, "audio": 3}
HIDDEN = {"text": 4, "face": 6, "audio": 2}
MODELS = [sg.SaGMN, sg.AMFN, sg.PAMFN, sg.MFN, sg.GraphMFN, sg.LFLSTM]


def utterances(lengths, widths=WIDTHS, dtype=torch.float64):
    return {
        name: [torch.randn(steps, width, dtype=dtype) for steps in lengths] for name, width in widths.items()
    }


def lively(model):
    """Enlarge the weights, since at their first size the memory barely moves the logits."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if not name.endswith("strength"):
                parameter.mul_(3)
    return model.double()


def settled(model, *arguments, **keywords):
    """Let one training pass set the running means, and return the model for evaluation."""
    model.train()(*arguments, **keywords)
    return model.eval()


def assert_same_outputs_and_gradients(model, fast, slow, inputs=()):
    torch.testing.assert_close(fast.cpu(), slow.cpu(), atol=1e-6, rtol=1e-5)
    probe = torch.randn(slow.shape, dtype=slow.dtype)
    wanted = [*model.parameters(), *inputs]
    found = torch.autograd.grad((fast.cpu() * probe).sum(), wanted)
    expected = torch.autograd.grad((slow.cpu() * probe).sum(), wanted)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
