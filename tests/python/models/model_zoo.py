"""Narrow versions of well-known architectures in PyTorch, with random batches for them."""

import copy
import functools

import torch
import transformers
from torch import nn

CLASSES = 5
VOCABULARY = 50
ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}


class Logits(nn.Module):
    """A classifier of transformers, as a function from tensors to a tensor."""

    def __init__(self, kind, config, attention="eager"):
        super().__init__()
        config.num_labels = CLASSES
        self.net = kind.from_config(config, attn_implementation=attention)

    def forward(self, *inputs):
        return self.net(*inputs).logits


class InvertedResidual(nn.Module):
    """A block of MobileNetV3, with squeeze and excitation."""

    def __init__(self, width, wide):
        super().__init__()
        self.expand = nn.Sequential(
            *conv_norm(width, wide, 1),
            nn.Hardswish(),
            *conv_norm(wide, wide, 5, groups=wide),
            nn.Hardswish(),
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(wide, 8, 1),
            nn.ReLU(),
            nn.Conv2d(8, wide, 1),
            nn.Hardsigmoid(),
        )
        self.project = nn.Sequential(*conv_norm(wide, width, 1))

    def forward(self, x):
        y = self.expand(x)
        return x + self.project(y * self.gate(y))


def conv_norm(inputs, outputs, kernel, **options):
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
    return conv, nn.BatchNorm2d(outputs)


def mlp(*ending):
    layers = nn.Linear(20, 33), nn.ReLU(), nn.Linear(33, 17), nn.Tanh(), nn.Linear(17, CLASSES)
    return nn.Sequential(*layers, *ending)


def resnet18(width, activation="relu"):
    config = transformers.ResNetConfig(
        embedding_size=width,
        hidden_sizes=[width, 2 * width, 4 * width, 8 * width],
        depths=[2, 2, 2, 2],
        layer_type="basic",
        hidden_act=activation,
    )
    return image_classifier(config)


def mobilenet_v3():
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, CLASSES)
    blocks = InvertedResidual(16, 40), InvertedResidual(16, 24)
    return nn.Sequential(*conv_norm(3, 16, 3, stride=2), nn.Hardswish(), *blocks, *head)


def image_classifier(config, attention="eager"):
    return Logits(transformers.AutoModelForImageClassification, config, attention)


def text_classifier(config, attention="eager"):
    config.vocab_size, config.max_position_embeddings = VOCABULARY, 24
    return Logits(transformers.AutoModelForSequenceClassification, config, attention)


def distilbert(**sizes):
    rates = {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
    return text_classifier(transformers.DistilBertConfig(**sizes, **rates), "sdpa")


def mobilenet_v2(**sizes):
    return image_classifier(transformers.MobileNetV2Config(classifier_dropout_prob=0.0, **sizes))


def resnet50(**sizes):
    return image_classifier(transformers.ResNetConfig(layer_type="bottleneck", **sizes))


class Scores(nn.Module):
    """A network that gives a vector for each position, with those as the classes on axis 1."""

    def __init__(self, net, *keywords, **fixed):
        super().__init__()
        self.net, self.keywords, self.fixed = net.requires_grad_(), keywords, fixed

    def forward(self, *inputs):
        keywords = dict(zip(self.keywords, inputs, strict=True))
        return self.net(**keywords, **self.fixed)[0].transpose(1, 2)


def gpt2(attention="sdpa", **sizes):
    rates = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **rates, **sizes)
    net = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    return Scores(net, "input_ids", "attention_mask", use_cache=False)


def t5(**sizes):
    # With "sdpa", the newer exporter fails on a view.
    config = transformers.T5Config(dropout_rate=0.0, attn_implementation="eager", **sizes)
    net = transformers.T5ForConditionalGeneration(config)
    return Scores(net, "input_ids", "attention_mask", "decoder_input_ids", use_cache=False)


def whisper_encoder(**sizes):
    config = transformers.WhisperConfig(**sizes)
    config._attn_implementation = "sdpa"
    return Scores(
        transformers.models.whisper.modeling_whisper.WhisperEncoder(config), "input_features"
    )


class UNet(nn.Module):
    """Stable Diffusion's denoiser, of an image, a time step and a prompt."""

    def __init__(self, **sizes):
        super().__init__()
        import diffusers  # which takes seconds

        self.net = diffusers.UNet2DConditionModel(out_channels=CLASSES, **sizes)

    def forward(self, image, step, prompt):
        return self.net(image, step, prompt).sample


def narrow_unet():
    return UNet(
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
        mid_block_type="UNetMidBlock2D",
        layers_per_block=1,
        norm_num_groups=2,
        attention_head_dim=2,
        cross_attention_dim=12,
    )


class Tagger(nn.Module):
    """A bidirectional LSTM that labels each token."""

    def __init__(self, width, layers):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.lstm = nn.LSTM(width, width + 2, layers, batch_first=True, bidirectional=True)
        self.label = nn.Linear(2 * width + 4, CLASSES)

    def forward(self, tokens):
        return self.label(self.lstm(self.embed(tokens))[0]).transpose(1, 2)


def floats(*shape):
    return lambda size, generator: (torch.randn(size, *shape, generator=generator),)


def text(size, generator):
    """Tokens and a mask. No token is the padding one, whose row PyTorch alone leaves untrained."""
    tokens = torch.randint(2, VOCABULARY, (size, 11), generator=generator)
    lengths = torch.randint(3, 11, (size, 1), generator=generator)
    return tokens, (torch.arange(11) < lengths).long()


def tokens(length):
    return lambda size, generator: (
        torch.randint(2, VOCABULARY, (size, length), generator=generator),
    )


def translation(size, generator):
    return *text(size, generator), *tokens(7)(size, generator)


def noisy_images(side, prompt_width):
    def draw(size, generator):
        steps = torch.randint(1, 50, (size,), generator=generator)
        (images,), (prompts,) = (floats(*shape)(size, generator) for shape in shapes)
        return images, steps, prompts

    shapes = (4, side, side), (6, prompt_width)
    return draw


class Network:
    """A module with all its tensors random, so that no exporter merges two of them. A sample has
    labels of the shape `positions`."""

    def __init__(self, build, draw, positions=(), noise=0.05):
        self.build, self.draw, self.positions, self.noise = build, draw, positions, noise

    @functools.cached_property
    def original(self):
        torch.manual_seed(0)
        module = self.build()
        for tensor in module.state_dict().values():
            if tensor.is_floating_point():
                tensor += self.noise * torch.randn_like(tensor) * (1 if tensor.dim() < 4 else 0.1)
        return module.eval()

    def module(self, dtype=torch.float32):
        return copy.deepcopy(self.original).to(dtype)

    def batch(self, size, seed=0, dtype=torch.float32):
        """The inputs and the labels."""
        generator = torch.Generator().manual_seed(seed)
        inputs = [x.to(dtype) if x.is_floating_point() else x for x in self.draw(size, generator)]
        return inputs, torch.randint(CLASSES, (size, *self.positions), generator=generator)


NARROW_GPT2 = {"vocab_size": VOCABULARY, "n_positions": 24, "n_embd": 32, "n_layer": 2, "n_head": 4}

NETWORKS = {
    "mlp": Network(mlp, floats(20)),
    "resnet18": Network(lambda: resnet18(64), floats(3, 40, 40)),
    "narrow-resnet18": Network(lambda: resnet18(6), floats(3, 40, 40)),
    # Among many ReLUs, float32's rounding puts some on either side of the kink, which changes
    # gradients by percents. This one has none, so that float32 can be compared closely.
    "smooth-resnet18": Network(lambda: resnet18(10, "silu"), floats(3, 40, 40)),
    "mobilenet-v2": Network(lambda: mobilenet_v2(depth_multiplier=0.25), floats(3, 40, 40)),
    "mobilenet-v3": Network(mobilenet_v3, floats(3, 17, 17)),
    "bert": Network(lambda: text_classifier(transformers.BertConfig(**ENCODER)), text),
    "distilbert": Network(lambda: distilbert(dim=32, n_layers=2, n_heads=4, hidden_dim=48), text),
    "roberta": Network(lambda: text_classifier(transformers.RobertaConfig(**ENCODER)), text),
    "vit": Network(
        lambda: image_classifier(
            transformers.ViTConfig(image_size=12, patch_size=4, **ENCODER), "sdpa"
        ),
        floats(3, 12, 12),
    ),
    "resnet50": Network(
        lambda: resnet50(embedding_size=4, hidden_sizes=[16, 32, 48, 64], depths=[1, 2, 1, 1]),
        floats(3, 40, 40),
    ),
    "gpt2": Network(lambda: gpt2(**NARROW_GPT2), text, (11,)),
    "eager-gpt2": Network(lambda: gpt2("eager", **NARROW_GPT2), text, (11,)),
    "t5": Network(
        lambda: t5(vocab_size=VOCABULARY, d_model=24, d_kv=5, d_ff=40, num_layers=2, num_heads=3),
        translation,
        (7,),
    ),
    "whisper-encoder": Network(
        lambda: whisper_encoder(
            num_mel_bins=10,
            d_model=24,
            encoder_layers=2,
            encoder_attention_heads=3,
            encoder_ffn_dim=40,
            max_source_positions=13,
        ),
        floats(10, 26),
        (13,),
    ),
    "unet": Network(narrow_unet, noisy_images(6, 12), (6, 6)),
    "lstm": Network(lambda: Tagger(10, 2), tokens(11), (11,)),
}


def sd_unet():
    """The first two of Stable Diffusion's four levels. All four would not fit one ONNX file."""
    return UNet(
        block_out_channels=(320, 640),
        down_block_types=("CrossAttnDownBlock2D",) * 2,
        up_block_types=("CrossAttnUpBlock2D",) * 2,
        layers_per_block=1,
        cross_attention_dim=768,
    )


# The same at their published widths and depths, as the arguments of a Network.
REAL = {
    "resnet50": (resnet50, floats(3, 64, 64)),
    "mobilenet-v2": (mobilenet_v2, floats(3, 64, 64)),
    "vit": (lambda: image_classifier(transformers.ViTConfig(), "sdpa"), floats(3, 224, 224)),
    "distilbert": (distilbert, text),
    "gpt2": (gpt2, text, (11,)),
    # Version 1.1, which has no ReLU for float32's rounding to cross.
    "t5": (
        lambda: t5(feed_forward_proj="gated-gelu", d_ff=1024, num_layers=8, num_heads=6),
        translation,
        (7,),
    ),
    "whisper-encoder": (whisper_encoder, floats(80, 3000), (1500,)),
    "unet": (sd_unet, noisy_images(8, 768), (8, 8)),
    "lstm": (lambda: Tagger(256, 2), tokens(40), (40,)),
}
