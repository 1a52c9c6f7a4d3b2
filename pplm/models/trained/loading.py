"""From a trained generator's file to its network, and to its backbone."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from pplm.models.trained.backbone import TrainedBackbone
from pplm.models.trained.format import Network, read_about
from pplm.models.trained.masked.backbone import MaskedBackbone, Seq2seqBackbone
from pplm.models.trained.masked.network import MaskedNetwork
from pplm.models.trained.masked.permuted import PermutedBackbone
from pplm.models.trained.tuned.backbone import TunedBackbone
from pplm.models.trained.tuned.network import TunedNetwork
from pplm.models.trained.vae.backbone import LatentBackbone
from pplm.models.trained.vae.network import VaeNetwork

_BY_OBJECTIVE = {"seq2seq": Seq2seqBackbone, "causal": MaskedBackbone, "permutation": PermutedBackbone}


@torch.no_grad()
def load_network(tensors: Mapping[str, Tensor]) -> Network:
    """The network of a model's file, or of a checkpoint."""
    about = read_about(tensors)
    design = MaskedNetwork if about["kind"] == "masked_lm" else VaeNetwork if "encoder" in about else TunedNetwork
    network = design(about)
    for name, weight in network.named_parameters():
        weight.copy_(tensors[name])
    return network


def trained_backbone(content: bytes, name: str, revision: str, device: torch.device) -> TrainedBackbone:
    """The backbone of a model's file, always in float32."""
    network = load_network(safetensors.torch.load(content)).to(device)
    if isinstance(network, MaskedNetwork):
        return _BY_OBJECTIVE[network.objective](network, name, revision)
    return (TunedBackbone if isinstance(network, TunedNetwork) else LatentBackbone)(network, name, revision)
