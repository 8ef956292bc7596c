"""Kernels of llm.c's `dev/cuda`, where each step of GPT-2 has several."""

import numpy as np
from cases import blocks, close, each, equal, together, uniform, unwritten
from ml_dtypes import bfloat16

ROOT = "llm.c/dev/cuda"
B, T, C, V = 2, 8, 256, 300  # The batch, the tokens, the channels and the vocabulary.
N = B * T
BF16 = 2**-7  # The tolerance for bfloat16.


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def gelu(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def short_floats(random, *shape):
    """As bfloat16, and the same as float64."""
    x = uniform(random, *shape, low=-2, high=2).astype(bfloat16)
    return x, x.astype(np.float64)


def items_per_thread(kernel, packed):
    return 8 if kernel.__name__.endswith(packed) else 1


@each(f"{ROOT}/adamw.cu", "adamw_kernel1", "adamw_kernel2")
def optimiser_step(random, module, kernel):
    weights, slopes, mean, square = uniform(random, 4, 1000, low=0.1)
    new_mean, new_square = 0.9 * mean + 0.1 * slopes, 0.99 * square + 0.01 * slopes**2
    step = new_mean / 0.5 / (np.sqrt(new_square / 0.25) + 1e-8) + 0.01 * weights
    expected = [weights - 0.1 * step, new_mean, new_square]
    kernel[2, 512](weights, slopes, mean, square, 1000, 0.1, 0.9, 0.99, 0.5, 0.25, 1e-8, 0.01)
    close(np.array([weights, mean, square]), expected)


@each(f"{ROOT}/crossentropy_forward.cu", "crossentropy_forward_kernel1")
def loss(random, module, kernel):
    chances, targets = softmax(uniform(random, N, V)), random.integers(0, V, N, np.int32)
    out = unwritten(N)
    kernel[1, 64](out, chances, targets, B, T, V)
    close(out, -np.log(chances[np.arange(N), targets]))


@each(f"{ROOT}/crossentropy_softmax_backward.cu", "crossentropy_softmax_backward_kernel1")
def slopes_of_the_loss(random, module, kernel):
    chances, targets = softmax(uniform(random, N, V)), random.integers(0, V, N, np.int32)
    out, weights = np.zeros((N, V), np.float32), uniform(random, N)
    kernel[blocks(N * V, 128), 128](out, weights, chances, targets, B, T, V)
    close(out, (chances - np.eye(V)[targets]) * weights[:, None])


@each(f"{ROOT}/classifier_fused.cu", *(f"fused_classifier_kernel{n}" for n in (1, 2, 3, 4)))
def classifier(random, module, kernel):
    logits, targets = uniform(random, N, 320), random.integers(0, V, N, np.int32)
    slopes, losses, weights = unwritten(N, 320), unwritten(N), uniform(random, N)
    grid, outputs = (N // 4, []) if kernel.__name__.endswith("1") else (N, [None])
    kernel[grid, 128](slopes, losses, *outputs, logits, weights, targets, B, T, V, 320)
    chances = softmax(logits[:, :V])
    close(losses, -np.log(chances[np.arange(N), targets]))
    close(slopes[:, :V], (chances - np.eye(V)[targets]) * weights[:, None])


@each(f"{ROOT}/encoder_forward.cu", *(f"encoder_forward_kernel{n}" for n in (1, 2, 3)))
def embedding(random, module, kernel):
    (words, exact_words), (places, exact_places) = (
        short_floats(random, V, C),
        short_floats(random, T, C),
    )
    tokens, out = random.integers(0, V, (B, T), np.int32), unwritten(B, T, C, dtype=bfloat16)
    kernel[N * C // 128 // items_per_thread(kernel, "3"), 128](out, tokens, words, places, B, T, C)
    close(out, exact_words[tokens] + exact_places, BF16)


@each(f"{ROOT}/encoder_backward.cu", "encoder_backward_kernel1", "encoder_backward_kernel2")
def slopes_of_the_embedding(random, module, kernel):
    slopes, tokens = uniform(random, B, T, C), random.integers(0, 9, (B, T), np.int32)
    words, places = np.zeros((9, C), np.float32), np.zeros((T, C), np.float32)
    kernel[N * C // 128, 128](words, places, slopes, tokens, B, T, C)
    close(words, np.einsum("btv,btc->vc", np.eye(9)[tokens], slopes))
    close(places, slopes.sum(0))


@each(f"{ROOT}/gelu_forward.cu", "gelu_forward_kernel1", "gelu_forward_kernel2")
def activation(random, module, kernel):
    (x, exact), out = short_floats(random, 2048), unwritten(2048, dtype=bfloat16)
    kernel[16 // items_per_thread(kernel, "2"), 128](out, x, 2048)
    close(out, gelu(exact), BF16)


@each(f"{ROOT}/gelu_backward.cu", "gelu_backward1", "gelu_backward2")
def slopes_of_the_activation(random, module, kernel):
    (x, slopes), (exact, exact_slopes) = short_floats(random, 2, 2048)
    out = unwritten(2048, dtype=bfloat16)
    kernel[16 // items_per_thread(kernel, "2"), 128](out, x, slopes, 2048)
    close(out, (gelu(exact + 1e-6) - gelu(exact - 1e-6)) / 2e-6 * exact_slopes, BF16)


@each(f"{ROOT}/residual_forward.cu", "residual_forward_kernel1", "residual_forward_kernel2")
def residual(random, module, kernel):
    (pair, exact), out = short_floats(random, 2, 2048), unwritten(2048, dtype=bfloat16)
    kernel[16 // items_per_thread(kernel, "2"), 128](out, *pair, 2048)
    equal(out, exact.sum(0).astype(bfloat16))


@each(f"{ROOT}/layernorm_forward.cu", *(f"layernorm_forward_kernel{n}" for n in (1, 3, 4, 5, 6)))
def normalisation(random, module, kernel):
    x, (weights, bias) = uniform(random, N, C), uniform(random, 2, C)
    out, (means, scales) = unwritten(N, C), unwritten(2, N)
    shapes = {"1": (1, 32), "5": (N, 128), "6": (N // 4, (32, 4), 0, 6 * C * 4)}
    shape = shapes.get(kernel.__name__[-1], (N // 4, 128))
    kernel[shape](out, means, scales, x, weights, bias, N, C)
    close(scales, (x.var(1) + 1e-5) ** -0.5)
    close(out, (x - x.mean(1)[:, None]) * scales[:, None] * weights + bias)


SOFTMAX = f"{ROOT}/softmax_forward.cu"


@each(SOFTMAX, *(f"softmax_forward_kernel{n}" for n in (1, 2, 3, 4, 7)))
@each(SOFTMAX, *(f"softmax_forward_online_kernel{n}" for n in (1, 2, 8)))
def chances_of_rows(random, module, kernel):
    x, out = uniform(random, N, V, high=5), unwritten(N, V)
    threads = 32 if kernel.__name__.endswith("3") else 128
    kernel[N, threads, 0, 512](out, x, N, V)
    close(out, softmax(x))


@each(f"{ROOT}/matmul_forward.cu", "matmul_forward_kernel1", "matmul_forward_kernel4")
def linear_layer(random, module, kernel):
    x, weights = uniform(random, 128, 64, low=0), uniform(random, 256, 64, low=0)
    bias, out = uniform(random, 256), unwritten(128, 256)
    grid, rows = ((8, 16), [128]) if kernel.__name__.endswith("1") else ((1, 2), [])
    kernel[grid, (16, 16)](out, x, weights, bias, *rows, 64, 256)
    close(out, x @ weights.T + bias)


@together(
    f"{ROOT}/attention_forward.cu",
    "attention_query_key_kernel1",
    "attention_softmax_kernel1",
    "attention_value_kernel1",
)
def attention(random, module, compare, normalise, gather):
    x, out = uniform(random, B, T, 3, 4, 16), unwritten(B, T, 4, 16)
    likeness, shares = unwritten(2, B, 4, T, T)
    compare[4, 128](likeness, x, B, T, 64, 4)
    normalise[1, 128](shares, likeness, B, T, 4)
    gather[1, 128](out, shares, x, B, T, 64, 4)
    queries, keys, values = np.moveaxis(x, 2, 0)
    scores = np.where(np.tri(T), np.einsum("bqhc,bkhc->bhqk", queries, keys) / 4, -np.inf)
    close(out, np.einsum("bhqk,bkhc->bqhc", softmax(scores), values))


@each(f"{ROOT}/global_norm.cu", *(f"norm_kernel{n}<floatX>" for n in (1, 2, 3)))
def squared_length(random, module, kernel):
    (x, exact), out = short_floats(random, 5000), np.zeros(1, np.float32)
    kernel[4, 128](out, x, 5000)
    close(out, [exact @ exact])


@each(f"{ROOT}/permute.cu", "permute_kernel")
def moved_axes(random, module, kernel):
    x, out = uniform(random, 3, 4, 5, 6), unwritten(6, 5, 3, 4)
    kernel[2, 256](x, out, 3, 4, 5, 6)
    equal(out, x.transpose(3, 2, 0, 1))
