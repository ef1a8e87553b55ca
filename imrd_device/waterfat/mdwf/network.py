"""MDWF-Net and its single-decoder U-Net baseline. The paper's width is 72."""

from itertools import pairwise

import torch
from torch import Tensor, nn

N_LEVELS = 4


def _block(n_in: int, n_out: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (n_in, n_out):
        convolution = nn.Conv2d(channels, n_out, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(convolution.weight)
        layers += [convolution, nn.ReLU(), nn.BatchNorm2d(n_out, eps=1e-3, momentum=0.02)]
    return nn.Sequential(*layers)


class SelfAttention(nn.Module):
    """Lets every pixel draw on every other, through a gate that starts closed."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Conv2d(channels, n, 1) for n in (channels // 8, channels // 8, channels))
        self.gate = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (layer(x).flatten(2) for layer in (self.query, self.key, self.value))
        attention = torch.softmax(key.transpose(1, 2) @ query, dim=1)
        return x + self.gate * (value @ attention).reshape(x.shape)


class Decoder(nn.Module):
    def __init__(self, widths: list[int], n_out: int, attention: bool = False) -> None:
        super().__init__()
        self.ups = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for wide, narrow in pairwise(widths[::-1]))
        blocks = [_block(wide, narrow) for wide, narrow in pairwise(widths[::-1])]
        if attention:
            blocks[0].insert(0, SelfAttention(widths[-1]))
        self.blocks = nn.ModuleList(blocks)
        self.head = nn.Conv2d(widths[0], n_out, 1)

    def forward(self, levels: list[Tensor]) -> Tensor:
        x = levels[-1]
        for up, block, skip in zip(self.ups, self.blocks, levels[-2::-1], strict=True):
            x = block(torch.cat([up(x), skip], dim=1))
        return self.head(x)


class WaterFatNet(nn.Module):
    """(batch, 2 x echoes, x, y) to (batch, 4, x, y): water, fat, R2* and field, scaled as in `features`.

    Both sides of the image must be multiples of 16.
    """

    def __init__(self, n_echoes: int = 3, width: int = 72, multi_decoder: bool = True) -> None:
        super().__init__()
        widths = [width << level for level in range(N_LEVELS + 1)]
        self.encoder = nn.ModuleList(_block(*sizes) for sizes in pairwise([2 * n_echoes, *widths]))
        self.decoders = nn.ModuleList(
            [Decoder(widths, 2), Decoder(widths, 1), Decoder(widths, 1, attention=True)]
            if multi_decoder
            else [Decoder(widths, 4)]
        )

    def forward(self, x: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for block in self.encoder:
            levels.append(block(nn.functional.max_pool2d(levels[-1], 2) if levels else x))
        maps = torch.cat([decoder(levels) for decoder in self.decoders], dim=1)
        # The heads' ReLU is left out of training, where it would stop the gradient of a head that starts below zero.
        positive = maps[:, :3] if self.training else maps[:, :3].relu()
        return torch.cat([positive, maps[:, 3:].tanh()], dim=1)
