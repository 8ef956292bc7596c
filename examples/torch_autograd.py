"""A fused SiLU-and-multiply as a PyTorch operation, with one kernel for each direction.

    pip install torch
    python examples/torch_autograd.py

The tensors are used where they are, uncopied.
"""

import math

import torch

from lanewise import cuda

BLOCK = 256


@cuda.jit
def forward_kernel(gate, value, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = value[i] * gate[i] / (1 + math.exp(-gate[i]))


@cuda.jit
def backward_kernel(gate, value, upstream, gate_grad, value_grad):
    i = cuda.grid(1)
    if i < gate.size:
        sigmoid = 1 / (1 + math.exp(-gate[i]))
        gate_grad[i] = upstream[i] * value[i] * sigmoid * (1 + gate[i] * (1 - sigmoid))
        value_grad[i] = upstream[i] * gate[i] * sigmoid


def launch(kernel, *tensors):
    # A kernel refuses a tensor that requires grad. `detach` shares the memory.
    flat = [tensor.detach().reshape(-1) for tensor in tensors]
    kernel[math.ceil(flat[0].numel() / BLOCK), BLOCK](*flat)


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, value):
        ctx.save_for_backward(gate, value)
        out = gate.new_empty(gate.shape)  # Contiguous, so that flattening it makes no copy.
        launch(forward_kernel, gate, value, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, upstream):
        gate, value = ctx.saved_tensors
        grads = gate.new_empty(gate.shape), value.new_empty(value.shape)
        launch(backward_kernel, gate, value, upstream, *grads)
        return grads


if __name__ == "__main__":
    torch.manual_seed(0)
    gate, value = (torch.randn(4, 6, dtype=torch.float64, requires_grad=True) for _ in range(2))
    torch.testing.assert_close(SwiGLU.apply(gate, value), torch.nn.functional.silu(gate) * value)
    print("gradients agree:", torch.autograd.gradcheck(SwiGLU.apply, (gate, value)))
