"""A torch network on frames, for shared-policy.yaml. Without a checkpoint, its weights are random."""

import torch
from torch import nn

HORIZON = 8


def load(actions, checkpoint=None):
    """A factory: it is called once for each copy of the policy."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    net = nn.Sequential(
        nn.Conv2d(3, 32, kernel_size=8, stride=4),
        nn.ReLU(),
        nn.Conv2d(32, 64, kernel_size=4, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 24 * 18, 1024),
        nn.ReLU(),
        nn.Linear(1024, HORIZON * actions),
        nn.Unflatten(1, (HORIZON, actions)),
    )
    if checkpoint:
        net.load_state_dict(torch.load(checkpoint))
    net.to(device).eval()

    @torch.inference_mode()
    def act(frames, context):
        pixels = torch.as_tensor(frames, device=device).permute(0, 3, 1, 2) / 255
        logits = net(pixels).cpu().numpy()
        # Each row draws from its episode's own generator, so the batch that it is in does not matter.
        noise = [rng.gumbel(size=(HORIZON, actions)) for rng in context.rng]
        return (logits + noise).argmax(axis=2)  # for each row, a chunk of HORIZON actions

    return act
