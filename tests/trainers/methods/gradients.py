"""Look at one step of a trainer without taking it."""

import torch


def gradient(loss, parameters):
    """One flat vector, with zeros for the parameters that the loss does not reach."""
    parts = torch.autograd.grad(loss, list(parameters), retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def changed_by_each_phase(run):
    """Train, and list for each optimiser step its phase and the names of the parameters that it changed."""
    trainer, log = run.trainer, []
    losses, weights = trainer.model._losses, dict(trainer.model.named_parameters())

    def watched(batch, phase):
        log.append((phase, {name: weight.detach().clone() for name, weight in weights.items()}))
        return losses(batch, phase)

    trainer.model._losses = watched
    run.fit()
    afterwards = [state for _, state in log[1:]] + [weights]
    return [
        (phase, {name for name in before if not torch.equal(before[name], after[name])})
        for (phase, before), after in zip(log, afterwards, strict=True)
    ]
