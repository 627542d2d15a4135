"""Small networks of many kinds, with random weights, for PyTorch's two exporters."""

from collections.abc import Callable
from typing import NamedTuple

import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional
from torchvision.models import detection

BOTH = ("torchscript", "dynamo")


class Architecture(NamedTuple):
    build: Callable
    """Gives the network, and a function of it and the inputs that gives a tuple of tensors."""
    inputs: Callable
    """Gives the inputs of size 0 or 1. The axes in which those differ are exported as dynamic."""
    exporters: tuple = BOTH


class Wrapped(nn.Module):
    def __init__(self, network, call):
        super().__init__()
        self.network, self.call = network, call

    def forward(self, *inputs):
        return self.call(self.network, *inputs)


def ids(*shape):
    return torch.randint(3, 90, shape)


def text(size):
    tokens = ids(*[(2, 7), (3, 19)][size])
    mask = torch.ones_like(tokens)
    mask[-1, -2:] = 0
    return tokens, mask


def images(*shapes):
    return lambda size: (torch.rand(shapes[size]),)


def hugging_face(name, **settings):
    config = transformers.AutoConfig.for_model(name, **settings)
    return transformers.AutoModel.from_config(config)


SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"intermediate_size": 48, "vocab_size": 99}


def hidden_states(name, **settings):
    def build():
        return hugging_face(name, **settings), lambda model, *inputs: model(*inputs)[:1]

    return build


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    network = hugging_face("t5", vocab_size=99, use_cache=False, **sizes)
    return network, lambda model, tokens, mask, target: model(tokens, mask, target)[:1]


def with_cache(name, **settings):
    def step(model, tokens, mask, *past):
        cache = transformers.DynamicCache.from_legacy_cache([past[:2], past[2:]])
        result = model(input_ids=tokens, attention_mask=mask, past_key_values=cache)
        return result[0], *sum(result.past_key_values.to_legacy_cache(), ())

    return lambda: (hugging_face(name, **SMALL, **settings), step)


def cached_text(heads):
    def inputs(size):
        batch, fresh, past = [(2, 3, 5), (3, 1, 12)][size]
        caches = [torch.randn(batch, heads, past, 8) for _ in range(4)]
        return ids(batch, fresh), torch.ones(batch, past + fresh, dtype=torch.int64), *caches

    return inputs


def from_timm(name, **settings):
    return lambda: (timm.create_model(name, **settings), lambda model, x: (model(x),))


def detr():
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"d_model": 32, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "num_queries": 10}
    sizes |= {"encoder_layers": 1, "decoder_layers": 2, "use_timm_backbone": False}
    config = transformers.DetrConfig(
        backbone_config=backbone, backbone=None, use_pretrained_backbone=False, **sizes
    )
    return transformers.DetrForObjectDetection(config), lambda model, x: model(x)[:2]


def unet():
    def block(given, made, **settings):
        convolution = nn.Conv2d(given, made, 3, padding=1, padding_mode="reflect", **settings)
        return nn.Sequential(convolution, nn.GroupNorm(2, made), nn.SiLU())

    def forward(blocks, x):
        top = blocks[0](x)
        middle = blocks[1](functional.max_pool2d(top, 2, ceil_mode=True))
        bottom = functional.interpolate(blocks[2](middle), middle.shape[2:], mode="nearest")
        merged = blocks[3](torch.cat([middle, bottom], 1))
        grown = functional.interpolate(merged, scale_factor=2.0, mode="bilinear")
        rows, columns = top.size(2) - grown.size(2), top.size(3) - grown.size(3)
        return (blocks[4](torch.cat([top, functional.pad(grown, [0, columns, 0, rows])], 1)),)

    blocks = [block(3, 8), block(8, 8), block(8, 16, stride=2), block(24, 8), block(16, 2)]
    return nn.ModuleList(blocks), forward


def packed_gru():
    def forward(gru, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        outputs, state = gru(packed)
        return nn.utils.rnn.pad_packed_sequence(outputs, True)[0], state

    return nn.GRU(6, 10, 2, batch_first=True, bidirectional=True), forward


def sequences(size):
    lengths = torch.tensor([[3, 5], [9, 2, 6]][size])
    return torch.randn(len(lengths), int(lengths.max()), 6), lengths


def embedding_bag():
    return nn.EmbeddingBag(99, 4), lambda table, *inputs: (table(*inputs),)


def bags(size):
    return ids(7 + 5 * size), torch.tensor([0, 2, 5, 9][: 3 + size])


def detector(build):
    return lambda: (build(), lambda model, x: tuple(model([x])[0].values()))


def mask_rcnn():
    backbone = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.ReLU(), nn.Conv2d(8, 8, 3, 2))
    backbone.out_channels = 8
    return detection.MaskRCNN(
        backbone,
        min_size=96,
        max_size=160,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 1, 2),)),
        rpn_post_nms_top_n_test=20,
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 7, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(8 * 7 * 7, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
        box_detections_per_img=6,
        mask_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 14, 2),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(8, [8], 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(8, 8, 3),
    )


def retinanet():
    backbone = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.ReLU(), nn.Conv2d(8, 8, 3, 2))
    backbone.out_channels = 8
    anchors = detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 1, 2),))
    sizes = {"min_size": 96, "max_size": 160, "topk_candidates": 50, "detections_per_img": 10}
    network = detection.RetinaNet(backbone, 3, anchor_generator=anchors, score_thresh=0.3, **sizes)
    # The initial weights give every box nearly one score, and their order would be chance.
    for weights in network.head.parameters():
        nn.init.normal_(weights, std=0.15)
    return network


PICTURES = images((2, 3, 64, 64), (3, 3, 96, 128))
PHOTOGRAPHS = images((3, 100, 120), (3, 150, 90))
WAV2VEC2 = {"conv_dim": [16] * 3, "conv_stride": [5, 2, 2], "conv_kernel": [10, 3, 2]}
WAV2VEC2 |= {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
SWIN = {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}
SEGFORMER = {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [8, 16]}

ARCHITECTURES = {
    "t5": Architecture(t5, lambda size: (*text(size), ids(*[(2, 4), (3, 9)][size]))),
    "gpt2": Architecture(with_cache("gpt2"), cached_text(4), ("dynamo",)),
    "llama": Architecture(with_cache("llama", num_key_value_heads=2), cached_text(2), ("dynamo",)),
    "mpnet": Architecture(hidden_states("mpnet", **SMALL), text),
    "mamba": Architecture(
        hidden_states("mamba", **SMALL, state_size=4, use_cache=False),
        lambda size: (ids(2 + size, 6),),
    ),
    "wav2vec2": Architecture(
        hidden_states("wav2vec2", **SMALL, **WAV2VEC2), images((2, 800), (3, 1333))
    ),
    "conformer": Architecture(
        hidden_states("wav2vec2-conformer", **SMALL, **WAV2VEC2),
        images((2, 800), (3, 1333)),
        ("torchscript",),
    ),
    "swin": Architecture(hidden_states("swin", **SWIN), PICTURES),
    "dinov2": Architecture(
        hidden_states("dinov2", **SMALL, image_size=80, patch_size=16), PICTURES
    ),
    "segformer": Architecture(hidden_states("segformer", **SEGFORMER), PICTURES),
    "detr": Architecture(detr, PICTURES),
    "convnext": Architecture(
        from_timm("convnextv2_atto", depths=[1] * 4, dims=[8, 16, 24, 32]), PICTURES
    ),
    "mobilenet": Architecture(from_timm("tf_mobilenetv3_small_075"), PICTURES, ("torchscript",)),
    "unet": Architecture(unet, images((2, 3, 21, 30), (3, 3, 40, 17))),
    "embedding-bag": Architecture(embedding_bag, bags),
    "gru": Architecture(packed_gru, sequences, ("torchscript",)),
    "mask-rcnn": Architecture(detector(mask_rcnn), PHOTOGRAPHS, ("torchscript",)),
    "retinanet": Architecture(detector(retinanet), PHOTOGRAPHS, ("torchscript",)),
}
