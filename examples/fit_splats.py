"""Fits Gaussian splats to a picture, by gradient descent through a kernel in PyTorch.

    pip install torch pillow
    python examples/fit_splats.py

It writes splats.png: the picture, then the fit at the start, early on and at the end.
There is no backward kernel here. `lw.torch_op` derives it.
"""

import math
import time

import torch

import lanewise as lw
from lanewise import cuda, vec2, vec3

SIDE, SPLATS, STEPS = 128, 200, 300


@cuda.jit(literals="float32")
def blend(centres, shapes, colours, opacities, image):
    """A thread blends the splats that cover its pixel, from front to back."""
    x, y = cuda.grid(2)
    height, width, _ = image.shape
    if x >= width or y >= height:
        return
    pixel = vec2((x + 0.5) / width, (y + 0.5) / height)
    colour, clear = vec3(), 1.0
    for k in range(len(centres)):
        offset = lw.mat22(shapes[k]) @ (pixel - vec2(centres[k]))
        squared = lw.dot(offset, offset)
        if squared < 8:
            alpha = opacities[k] * math.exp(-squared)
            colour += clear * alpha * vec3(colours[k])
            clear *= 1 - alpha
    image[y, x] = colour


@lw.torch_op
def render(centres, shapes, colours, opacities, side):
    image = centres.new_empty(side, side, 3)
    tiles = math.ceil(side / 16)
    blend[(tiles, tiles), (16, 16)](centres, shapes, colours, opacities, image)
    return image


class Splats(torch.nn.Module):
    def __init__(self, count):
        super().__init__()
        self.centres = torch.nn.Parameter(torch.rand(count, 2))
        self.angles = torch.nn.Parameter(math.pi * torch.rand(count))
        self.log_widths = torch.nn.Parameter(torch.linspace(-3.5, -2, count)[:, None].repeat(1, 2))
        self.logits = torch.nn.Parameter(torch.randn(count, 4))  # Of red, green, blue and opacity.

    def forward(self, side):
        cos, sin = self.angles.cos(), self.angles.sin()
        turns = torch.stack([cos, sin, -sin, cos], dim=1).view(-1, 2, 2)
        shapes = turns / self.log_widths.exp()[:, :, None]
        rgba = self.logits.sigmoid()
        return render(self.centres, shapes, rgba[:, :3], rgba[:, 3], side)


def sunset(side):
    y, x = torch.meshgrid(*2 * [torch.linspace(0, 1, side)], indexing="ij")
    picture = torch.tensor([0.2, 0.2, 0.6]).lerp(torch.tensor([1.0, 0.5, 0.2]), y[..., None] * 1.4)
    picture[torch.hypot(x - 0.62, y - 0.42) < 0.15] = torch.tensor([1.0, 0.9, 0.4])
    picture[y > 0.38 + 1.1 * (x - 0.25).abs()] = torch.tensor([0.35, 0.2, 0.4])
    picture[y > 0.68 + 0.06 * torch.sin(9 * x)] = torch.tensor([0.1, 0.35, 0.25])
    picture[y > 0.86 + 0.04 * torch.cos(14 * x)] = torch.tensor([0.05, 0.15, 0.3])
    return picture.clamp(0, 1)


def fit(picture, count, steps):
    """Yields the splats' image before each step."""
    splats = Splats(count)
    centres, *others = splats.parameters()
    optimiser = torch.optim.Adam([{"params": centres, "lr": 0.005}, {"params": others}], lr=0.05)
    for _ in range(steps):
        image = splats(len(picture))
        yield image.detach()
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(image, picture).backward()
        optimiser.step()


def main():
    from PIL import Image

    torch.manual_seed(0)
    picture, start = sunset(SIDE), time.perf_counter()
    panels = [picture]
    for step, image in enumerate(fit(picture, SPLATS, STEPS)):
        if step in (0, 20, STEPS - 1):
            panels.append(image)
        if step % 50 == 0 or step == STEPS - 1:
            psnr = -10 * (image - picture).square().mean().log10()
            print(f"step {step:3}: {psnr:4.1f} dB after {time.perf_counter() - start:4.1f} s")
    pixels = (255 * torch.cat(panels, dim=1)).byte().numpy()
    Image.fromarray(pixels).resize((2 * SIDE * len(panels), 2 * SIDE)).save("splats.png")
    print("wrote splats.png")


if __name__ == "__main__":
    main()
