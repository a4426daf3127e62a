"""Muon (Jordan and others, 2024) for a network's hidden layers and AdamW for the rest, on any device."""

import copy
import time

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BFLOAT16 = DEVICE.type == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16", False)
_AVERAGED = 500  # steps


def halved_precision():
    """Twice as fast, where the device has bfloat16."""
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=BFLOAT16)


def orthogonal(gradient):
    """The nearest semi-orthogonal matrix, by Newton-Schulz steps."""
    matrix = gradient.flatten(1)
    matrix = (matrix / (matrix.norm() + 1e-12)).to(torch.bfloat16 if BFLOAT16 else gradient.dtype)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix.reshape(gradient.shape)


def train(net, hidden, loss, minutes, rate, checkpoint):
    """Fit `net` for so many minutes of processor time, and return a running mean of its recent weights.

    ``loss(step)`` gives the value to lower, and the squared errors after and before the network. `hidden` are the
    weights for Muon. A run goes on from the file `checkpoint`, and renews it.
    """
    torch.set_num_threads(1)  # these small networks gain little from more
    torch.set_flush_denormal(True)
    net = net.to(DEVICE, memory_format=torch.channels_last)
    others = [value for value in net.parameters() if all(value is not weight for weight in hidden)]
    adam, mean = torch.optim.AdamW(others, betas=(0.9, 0.98), fused=True), copy.deepcopy(net)
    momenta, spent, step, totals = [torch.zeros_like(weight) for weight in hidden], 0, 0, torch.zeros(2, device=DEVICE)
    if checkpoint.exists():
        *states, momenta, spent, step = torch.load(checkpoint, map_location=DEVICE)
        for part, state in zip((net, mean, adam), states, strict=True):
            part.load_state_dict(state)
    start = time.process_time() - spent
    while (done := (time.process_time() - start) / (60 * minutes)) < 1:
        pace, step = min(step / 100 + 0.02, 1, (1 - done) * 1.25) * rate, step + 1
        value, *errors = loss(step)
        net.zero_grad()
        value.backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        adam.param_groups[0]["lr"] = 3e-3 * pace
        adam.step()
        with torch.no_grad():
            for weight, momentum in zip(hidden, momenta, strict=True):
                momentum.lerp_(weight.grad, 0.05)
                weight.mul_(1 - 2e-4 * pace).sub_(orthogonal(weight.grad.lerp(momentum, 0.95)), alpha=0.012 * pace)
            for averaged, weight in zip(mean.parameters(), net.parameters(), strict=True) if step % 10 == 0 else ():
                averaged.lerp_(weight, 10 / min(step / 10 + 9, _AVERAGED))
            totals += torch.stack(errors)
        if step % 1000 == 0:
            print(f"step {step}, {done:.0%}: {10 * torch.log10(totals[1] / totals[0]):.3f} dB gained", flush=True)
            totals[:] = 0
            states = [part.state_dict() for part in (net, mean, adam)]
            torch.save(
                (*states, momenta, time.process_time() - start, step), partial := checkpoint.with_suffix(".part")
            )
            partial.replace(checkpoint)
    return mean.cpu()
