import torch
from pytorch_optimizer import SOAP

from gmbtorch.boosting.soap import Soap


def descend(make_optimizer, start, loss, steps):
    parameter = start.clone().requires_grad_()
    optimizer = make_optimizer([parameter])
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / steps)
        optimizer.zero_grad()
        loss(parameter).backward()
        optimizer.step()
    return parameter.detach()


def soap(parameters, decay=0):
    return Soap(parameters, 0.1, decay)


def adamw(parameters, decay=0):
    return torch.optim.AdamW(parameters, betas=(0.9, 0.95), weight_decay=decay, eps=1e-10)


def test_a_vector_gets_adamw():
    start, gradients = torch.randn(7), torch.randn(30, 7)

    def run(make):
        left = iter(gradients)
        return descend(lambda p: make(p, decay=0.1), start, lambda v: v @ next(left), 30)

    torch.testing.assert_close(run(soap), run(adamw))


def test_a_matrix_with_correlated_inputs_converges_far_faster_than_with_adamw():
    rotation = torch.linalg.qr(torch.randn(20, 20)).Q
    x, solution = torch.randn(200, 20) * torch.logspace(-2, 0, 20) @ rotation, torch.randn(20, 5)

    def loss(weight):
        return (x @ (weight - solution)).square().mean()

    found, rival = (loss(descend(make, torch.zeros(20, 5), loss, 150)) for make in (soap, adamw))
    assert found < rival / 10


def test_a_matrix_moves_as_in_another_implementation():
    """The two refresh their bases on different schedules, so these gradients keep theirs."""
    left, right = (torch.linalg.qr(torch.randn(6, 6).double()).Q for _ in range(2))
    sizes = (0.8 + 0.2 * torch.rand(60, 6)) * torch.randn(60, 6).sign() * 2.0 ** torch.arange(6)
    gradients, start = left * sizes[:, None] @ right, torch.randn(6, 6).double()
    ours, theirs = (start.clone().requires_grad_() for _ in range(2))
    reference = SOAP([theirs], lr=0.1, betas=(0.9, 0.95), weight_decay=0, eps=1e-3)
    theirs.grad = gradients[0]
    reference.step()  # Its first step only finds the bases.
    for parameter, optimizer in (ours, soap([ours])), (theirs, reference):
        for parameter.grad in gradients:
            optimizer.step()
    assert (ours - start).norm() > 1
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)


def test_a_step_stays_bounded_when_gradients_change_direction():
    parameter = torch.zeros(8, 8, requires_grad=True)
    optimizer = Soap([parameter], lr=1)
    for step in range(50):
        before = parameter.detach().clone()
        parameter.grad = torch.zeros(8, 8).index_fill(0, torch.tensor(step % 7), step % 3)
        optimizer.step()
        assert (parameter - before).norm() < 3 * 8
