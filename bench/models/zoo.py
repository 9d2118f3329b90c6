"""The wide benchmark's models: many architectures, with seeded weights and open sizes.

Both environments import this file, so it needs no library but NumPy.
"""

from typing import NamedTuple

import numpy as np

from bench.models import Feed

IMAGE = (1, 3, 224, 224)


class Architecture(NamedTuple):
    # "timm" and "torchvision" name a library's model, and "own" a class of zoo_architectures.py.
    source: str
    name: str
    shape: tuple[int, ...] = IMAGE
    # The axes of the input that stay open. Position embeddings and windows fix an image's size.
    open_axes: tuple[int, ...] = (0, 2, 3)
    is_mobile: bool = False

    def feed(self) -> Feed:
        return {"input": np.random.default_rng(0).standard_normal(self.shape, np.float32)}


ZOO = {
    "mobilenetv2": Architecture("timm", "mobilenetv2_100", is_mobile=True),
    "mobilenetv3": Architecture("timm", "mobilenetv3_large_100", is_mobile=True),
    "mobilenetv4": Architecture("timm", "mobilenetv4_conv_small", is_mobile=True),
    "efficientnet": Architecture("timm", "efficientnet_b0", is_mobile=True),
    "mixnet": Architecture("timm", "mixnet_s", is_mobile=True),
    "mnasnet": Architecture("timm", "mnasnet_100", is_mobile=True),
    "ghostnet": Architecture("timm", "ghostnet_100", is_mobile=True),
    "shufflenet": Architecture("torchvision", "shufflenet_v2_x1_0", is_mobile=True),
    "squeezenet": Architecture("torchvision", "squeezenet1_1", is_mobile=True),
    "efficientnetv2": Architecture("timm", "efficientnetv2_rw_t"),
    "regnetx": Architecture("timm", "regnetx_008"),
    "regnety": Architecture("timm", "regnety_004"),
    "resnet18": Architecture("timm", "resnet18"),
    "resnext": Architecture("timm", "resnext50_32x4d"),
    "res2net": Architecture("timm", "res2net50_26w_4s"),
    "densenet": Architecture("timm", "densenet121"),
    "googlenet": Architecture("torchvision", "googlenet"),
    "inception": Architecture("timm", "inception_v3", (1, 3, 299, 299)),
    "vovnet": Architecture("timm", "ese_vovnet19b_dw"),
    "convnext": Architecture("timm", "convnext_pico"),
    "poolformer": Architecture("timm", "poolformer_s12"),
    "pvt": Architecture("timm", "pvt_v2_b0"),
    "mobilevit": Architecture("timm", "mobilevit_xs", (1, 3, 256, 256), (0,)),
    "swin": Architecture("timm", "swin_tiny_patch4_window7_224", open_axes=(0,)),
    "deit": Architecture("timm", "deit_tiny_patch16_224", open_axes=(0,)),
    "levit": Architecture("timm", "levit_128s", open_axes=(0,)),
    "unet": Architecture("own", "DiffusionUnet", (1, 4, 32, 32)),
    "style": Architecture("own", "StyleTransfer", (1, 3, 128, 128)),
    "upscaler": Architecture("own", "Upscaler", (1, 3, 128, 128)),
    "detector": Architecture("own", "Detector", (1, 3, 320, 320)),
    "lstm": Architecture("own", "Tagger", (1, 100, 128), (0, 1)),
    "speech": Architecture("own", "SpeechEncoder", (1, 64, 400), (0, 2)),
}
