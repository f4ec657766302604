"""Real architectures at small sizes. Each module returns its loss and its prediction."""

import snntorch
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

WIDTHS = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 24,
}


class Scored(nn.Module):
    def __init__(self, net, predict, loss=F.cross_entropy):
        super().__init__()
        self.net, self.predict, self.loss = net, predict, loss

    def forward(self, target, *inputs):
        prediction = self.predict(self.net, *inputs)
        return self.loss(prediction, target), prediction


class Labelled(nn.Module):
    """A model of transformers, which computes its own loss."""

    def __init__(self, net, *names):
        super().__init__()
        self.net, self.names = net, names

    def forward(self, labels, *inputs):
        result = self.net(labels=labels, **dict(zip(self.names, inputs, strict=True)))
        return result.loss, result.logits


def labels(*shape):
    return torch.randint(2, 10, shape)


def tokens():
    """Labels with one that is ignored, ids, and a mask with padding."""
    ids, mask = labels(3, 6), torch.arange(6) < torch.tensor([[6], [4], [5]])
    return ids.masked_fill(~mask, -100), ids, mask.long()


def images(size):
    return lambda: (labels(4), torch.randn(4, 3, size, size))


def mlp():
    net = nn.Sequential(
        nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 10)
    )
    return Scored(net, nn.Module.__call__), lambda: (labels(8), torch.randn(8, 20))


def count_spikes(net, x):
    first, second = net[1].init_leaky(), net[3].init_leaky()
    spikes = []
    for step in range(x.shape[1]):
        hidden, first = net[1](net[0](x[:, step]), first)
        out, second = net[3](net[2](hidden), second)
        spikes.append(out)
    return torch.stack(spikes).sum(0)


def snn():
    neuron = {"beta": 0.9, "threshold": 0.5}
    layers = [
        nn.Linear(20, 16),
        snntorch.Leaky(**neuron),
        nn.Linear(16, 10),
        snntorch.Leaky(**neuron),
    ]
    return Scored(nn.ModuleList(layers), count_spikes), lambda: (labels(8), torch.randn(8, 6, 20))


def lstm():
    net = nn.ModuleList([nn.LSTM(6, 8, num_layers=2, batch_first=True), nn.Linear(8, 10)])
    model = Scored(net, lambda net, x: net[1](net[0](x)[0][:, -1]))
    return model, lambda: (labels(4), torch.randn(4, 12, 6))


def resnet18():
    sizes = {"embedding_size": 4, "hidden_sizes": [4, 8, 8, 16], "depths": [2] * 4}
    config = hf.ResNetConfig(layer_type="basic", num_labels=10, **sizes)
    return Labelled(hf.ResNetForImageClassification(config), "pixel_values"), images(64)


def mobilenet():
    config = hf.MobileNetV2Config(depth_multiplier=0.1, finegrained_output=False, num_labels=10)
    return Labelled(hf.MobileNetV2ForImageClassification(config), "pixel_values"), images(64)


def vit():
    config = hf.ViTConfig(image_size=16, patch_size=4, num_labels=10, **WIDTHS)
    return Labelled(hf.ViTForImageClassification(config), "pixel_values"), images(16)


def bert():
    config = hf.BertConfig(vocab_size=12, num_labels=10, attention_probs_dropout_prob=0, **WIDTHS)
    model = Labelled(hf.BertForSequenceClassification(config), "input_ids", "attention_mask")
    return model, lambda: (labels(3), *tokens()[1:])


def gpt2():
    config = hf.GPT2Config(
        vocab_size=12, n_embd=16, n_layer=2, n_head=4, bos_token_id=1, eos_token_id=1
    )
    return Labelled(hf.GPT2LMHeadModel(config), "input_ids", "attention_mask"), tokens


def llama():
    config = hf.LlamaConfig(vocab_size=12, num_key_value_heads=2, **WIDTHS)
    return Labelled(hf.LlamaForCausalLM(config), "input_ids", "attention_mask"), tokens


def t5():
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 2, "num_heads": 4}
    config = hf.T5Config(vocab_size=12, dropout_rate=0, decoder_start_token_id=0, **sizes)
    return Labelled(hf.T5ForConditionalGeneration(config), "input_ids", "attention_mask"), tokens


def whisper():
    sizes = {
        f"{part}_{name}": size
        for part in ("encoder", "decoder")
        for name, size in [("layers", 2), ("attention_heads", 4), ("ffn_dim", 24)]
    }
    ids = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
    config = hf.WhisperConfig(
        vocab_size=12, num_mel_bins=6, d_model=16, max_source_positions=10, **sizes, **ids
    )
    model = Labelled(hf.WhisperForConditionalGeneration(config), "input_features")
    return model, lambda: (tokens()[0], torch.randn(3, 6, 20))


def unet():
    from diffusers import UNet2DConditionModel

    net = UNet2DConditionModel(
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=12,
    )

    def batch():
        noise, latents = torch.randn(2, 2, 4, 8, 8)
        return noise, latents, torch.randint(1000, (2,)), torch.randn(2, 5, 12)

    return Scored(net, lambda net, *inputs: net(*inputs).sample, F.mse_loss), batch


ZOO = {
    make.__name__: make
    for make in (mlp, snn, lstm, resnet18, mobilenet, vit, bert, gpt2, llama, t5, whisper, unet)
}


def load(name):
    """The model in training mode with dropout off, and a maker of batches."""
    torch.manual_seed(0)
    model, batch = ZOO[name]()
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    return model.train(), batch
