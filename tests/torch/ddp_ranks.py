"""A rank under `torchrun`. It trains on its share, and then eagerly on the joint batch."""

import copy

import torch
from torch import distributed, nn

from tests.torch.comparing import compiled


def train(model, x, labels):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for step in range(len(x)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[step]), labels[step]).backward()
        optimizer.step()
    return nn.utils.parameters_to_vector(model.parameters())


distributed.init_process_group("gloo")
torch.manual_seed(0)
hidden = [part for _ in range(3) for part in (nn.Linear(600, 600), nn.LayerNorm(600), nn.GELU())]
model = nn.Sequential(*hidden, nn.Linear(600, 10))
x, labels = torch.randn(5, 16, 600), torch.randint(10, (5, 16))
share = slice(distributed.get_rank(), None, 2)
# With several buckets, Dynamo hands the backend a graph for each.
parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=1)
found = train(compiled(parallel), x[:, share].contiguous(), labels[:, share])
assert (found - train(model, x, labels)).abs().max() < 1e-5
print("matches")
distributed.destroy_process_group()
