"""The papers' equations, one utterance and one step at a time, on a model's own weights."""

from itertools import combinations

import torch
from torch.nn.functional import linear


def dense_layers(layers, x):
    layers = [layer for layer in layers if isinstance(layer, torch.nn.Linear)]
    for layer in layers[:-1]:
        x = linear(x, layer.weight, layer.bias).relu()
    return linear(x, layers[-1].weight, layers[-1].bias)


def lstm_states(model, features, i):
    """For each modality, the outputs and cell states of utterance i, with the zero state first."""
    outputs, cells = [], []
    for name, lstm in zip(model.in_channels, model.lstms, strict=True):
        h, c = (
            [features[name][i].new_zeros(lstm.hidden_size)],
            [features[name][i].new_zeros(lstm.hidden_size)],
        )
        for x in features[name][i]:
            gates = lstm.weight_ih @ x + lstm.bias_ih + lstm.weight_hh @ h[-1] + lstm.bias_hh
            enter, forget, candidate, leave = gates.chunk(4)
            c.append(forget.sigmoid() * c[-1] + enter.sigmoid() * candidate.tanh())
            h.append(leave.sigmoid() * c[-1].tanh())
        outputs.append(torch.stack(h))
        cells.append(torch.stack(c))
    return outputs, cells


def cell_pairs(cells):
    joined = torch.cat(cells, 1)
    return torch.cat([joined[:-1], joined[1:]], 1)


def attended(model, outputs):
    pairs = zip(model.attentions, outputs, strict=True)
    return torch.cat([(h[1:] @ attention.weight).tanh().softmax(0) @ h[1:] for attention, h in pairs])


def gated_memory(memory, steps):
    u = steps[0].new_zeros(memory.keep.out_features)
    for c_hat in steps:
        u_hat = dense_layers(memory.proposal, c_hat).tanh()  # Eq. 5
        hidden_1, hidden_2 = dense_layers([memory.gate_input], torch.cat([c_hat, u])).relu().chunk(2)
        gamma_1 = dense_layers([memory.keep], hidden_1).sigmoid()  # Eq. 6
        gamma_2 = dense_layers([memory.update], hidden_2).sigmoid()
        u = gamma_1 * u + gamma_2 * u_hat  # Eq. 7
    return u


def attentive_memory(memory, aligned):
    return gated_memory(
        memory.gated, [c * dense_layers([memory.attention], c).softmax(0) for c in aligned]
    )  # Eq. 3-4


def sagmn(model, features, adjacency):
    """Logits with Eq. 2 at each step, for a full matrix whose row i is what utterance i listens to."""
    states = [lstm_states(model, features, i) for i in range(len(adjacency))]
    pairs = [cell_pairs(cells) for _, cells in states]
    weight, gain, logits = model.cell.conv.lin.weight, model.cell.gain, []
    for i, (outputs, _) in enumerate(states):
        aligned = []
        for t in range(len(pairs[i])):
            heard = [adjacency[i, j] * (weight @ c[min(t, len(c) - 1)]) for j, c in enumerate(pairs)]
            if gain is None:
                aligned.append(sum(heard).relu())  # Eq. 2
            else:
                aligned.append((weight @ pairs[i][t] + gain * (sum(heard) - heard[i])).relu())
        u = attentive_memory(model.cell.memory, aligned)
        logits.append(dense_layers(model.head, torch.cat([attended(model, outputs), u])))
    return torch.stack(logits)


def centred_sagmn(model, features, similarity, speaker):
    """The default's logits, for a full matrix of similarities with a zero diagonal."""
    states = [lstm_states(model, features, i) for i in range(len(similarity))]
    pairs, cell, centring = [cell_pairs(cells) for _, cells in states], model.cell, model.cell.centring
    contexts = torch.stack([attended(model, outputs) for outputs, _ in states])
    weight, width, logits = cell.conv.lin.weight, pairs[0].shape[1], []
    messages = torch.stack([weight @ (c.mean(0) - centring.mean[:width]) for c in pairs])
    strength = 8 * centring.strength
    strength = max(strength, (1.5 * strength).clamp_max(1.15))
    deviations = contexts - centring.mean[width:]
    for i, row in enumerate(similarity):
        row = row / row.max().clamp_min(1e-9)
        is_own = row.new_tensor([name == speaker[i] for name in speaker])
        own = row * is_own + torch.eye(len(row)).to(row)[i]
        others, mean = own.sum() - 1, own / own.sum()
        points = deviations @ centring.whitening
        residuals = points - mean @ points
        covariance = residuals.T @ (own[:, None] * residuals) / others.clamp_min(1)
        covariance = covariance + 0.1 * torch.eye(len(covariance)).to(row)
        minors = torch.stack([covariance[:size, :size].det() for size in range(len(covariance) + 1)])
        variety = ((minors[1:] / minors[:-1]) ** centring.shares).prod()
        trust, share = 1 / (1 + (0.6 / variety) ** 6.8), others / (others + 2)
        taken = share * (trust * strength - (1 - trust) * 0.3)
        strangers = (row * (1 - is_own)) @ messages / (1 + row.sum())
        shift = cell.gain * (share * trust * mean @ messages + strangers) - taken * mean @ messages
        u = attentive_memory(cell.memory, [(weight @ c + shift).relu() for c in pairs[i]])
        logits.append(dense_layers(model.head, torch.cat([contexts[i] - taken * mean @ deviations, u])))
    return torch.stack(logits)


def lf_lstm(model, outputs, cells):
    return dense_layers(model.head, attended(model, outputs))


def amfn(model, outputs, cells, profile=None):
    pairs = [c if profile is None else torch.cat([c, profile]) for c in cell_pairs(cells)]
    u = attentive_memory(model.memory, [(model.projection.weight @ c).relu() for c in pairs])
    return dense_layers(model.head, torch.cat([attended(model, outputs), u]))


def mfn(model, outputs, cells):
    u = gated_memory(
        model.memory, [c * dense_layers(model.attention, c).softmax(0) for c in cell_pairs(cells)]
    )
    return dense_layers(model.head, torch.cat([*(h[-1] for h in outputs), u]))


def graph_mfn(model, outputs, cells):
    modalities = range(len(outputs))
    joint_sets = [chosen for size in modalities[1:] for chosen in combinations(modalities, size + 1)]
    fused = []
    for t in range(1, len(outputs[0])):
        vertices = {
            (m,): dense_layers([model.singles[m]], torch.cat([h[t - 1], h[t]])).relu()
            for m, h in enumerate(outputs)
        }
        efficacies = list(dense_layers(model.fusion.efficacy, torch.cat(list(vertices.values()))).sigmoid())
        for vertex, network in zip([*joint_sets, "output"], model.fusion.vertices, strict=True):
            parents = [key for key in vertices if vertex == "output" or set(key) < set(vertex)]
            vertices[vertex] = dense_layers(
                network, torch.cat([vertices[key] * efficacies.pop(0) for key in parents])
            )
        assert not efficacies
        fused.append(vertices["output"])
    return dense_layers(model.head, torch.cat([*(h[-1] for h in outputs), gated_memory(model.memory, fused)]))
