"""A small training step with a kernel in it: on the stand-in for "cuda", and on the plain CPU.

    python benchmarks/training_step.py

The plain step runs in a process without the stand-in, where the same kernel takes CPU tensors.
"""

import subprocess
import sys
import timeit


def measure(device):
    import torch
    from torch import nn

    from lanewise import cuda

    @cuda.jit
    def softsign(x, out):
        i, j = cuda.grid(2)
        if i < x.shape[0] and j < x.shape[1]:
            out[i, j] = x[i, j] / (1 + abs(x[i, j]))

    @cuda.jit
    def softsign_gradient(x, gradient, out):
        i, j = cuda.grid(2)
        if i < x.shape[0] and j < x.shape[1]:
            out[i, j] = gradient[i, j] / (1 + abs(x[i, j])) ** 2

    def launch(kernel, view, *inputs):
        out = torch.empty_like(inputs[0])
        grid = [-(-size // 16) for size in out.shape]
        kernel[grid, (16, 16)](*(view(tensor.detach()) for tensor in (*inputs, out)))
        return out

    class Softsign(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, view):
            ctx.save_for_backward(x)
            ctx.view = view
            return launch(softsign, view, x)

        @staticmethod
        def backward(ctx, gradient):
            return launch(softsign_gradient, ctx.view, *ctx.saved_tensors, gradient), None

    def seconds(optimiser_class, view):
        first, last = nn.Linear(64, 128).to(device), nn.Linear(128, 10).to(device)
        optimiser = optimiser_class([*first.parameters(), *last.parameters()], lr=0.01)
        x, labels = torch.randn(32, 64, device=device), torch.randint(10, (32,), device=device)

        def step():
            optimiser.zero_grad()
            scores = last(Softsign.apply(first(x), view))
            nn.functional.cross_entropy(scores, labels).backward()
            optimiser.step()

        step()
        return min(timeit.repeat(step, number=20, repeat=40)) / 20

    for optimiser_class in (torch.optim.SGD, torch.optim.Adam):
        print(seconds(optimiser_class, lambda tensor: tensor))
        # Numba's programs wrap each tensor. On the plain CPU that is not needed.
        print(seconds(optimiser_class, cuda.as_cuda_array if device == "cuda" else lambda t: t))


def main():
    def run(*command):
        printed = subprocess.check_output([sys.executable, *command], text=True)
        return [1e6 * float(word) for word in printed.split()]

    plain, ours = run(__file__, "cpu"), run("-m", "lanewise", "run", __file__, "cuda")
    names = [f"{name}{how}" for name in ("SGD", "Adam") for how in ("", ", with as_cuda_array")]
    for name, on_cpu, on_cuda in zip(names, plain, ours, strict=True):
        print(
            f'{name:25} CPU {on_cpu:5.0f} us   "cuda" {on_cuda:5.0f} us   {on_cuda / on_cpu:.2f}x'
        )


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
