"""Trains a small network to tell three waveforms apart, and writes it to waves.onnx."""

import torch
from torch import nn


def examples(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy sine, square and sawtooth waves of 64 samples, and which of the three each is."""
    turns = torch.rand(count, 1) + torch.arange(64) / (10 + 20 * torch.rand(count, 1))
    sine = torch.sin(2 * torch.pi * turns)
    kinds = torch.randint(3, (count,))
    waves = torch.stack([sine, sine.sign(), 2 * (turns % 1) - 1])[kinds, torch.arange(count)]
    return (waves + 0.05 * torch.randn(count, 64)).unsqueeze(1), kinds


torch.manual_seed(0)
network = nn.Sequential(
    nn.Conv1d(1, 8, 5),
    nn.ReLU(),
    nn.Conv1d(8, 16, 5, stride=2),
    nn.ReLU(),
    nn.AdaptiveAvgPool1d(1),
    nn.Flatten(),
    nn.Linear(16, 3),
)
optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
for _ in range(300):
    waves, kinds = examples(64)
    optimiser.zero_grad()
    torch.autograd.backward(nn.functional.cross_entropy(network(waves), kinds))
    optimiser.step()

torch.onnx.export(
    nn.Sequential(network, nn.Softmax(dim=1)).eval(),
    (examples(2)[0],),
    "waves.onnx",
    input_names=["wave"],
    output_names=["chances"],
    dynamic_shapes=[{0: "batch"}],
)
