"""The CPU's faster form of the ramps gives the values of the plain one."""

import torch

from ite_nets.nn.encoder import Columns, Encoder
from ite_nets.nn.layers import MLP, LayerStyle, with_members


def test_training_and_prediction_read_the_same_ramps():
    columns = Columns((True, False, True, False), (0, 0, 0, 5))
    options = {"bins": 3, "gate_strength": 1.0, "embedding_decay": 1.0, "normalize": False}
    one = Encoder(columns, lambda inputs: MLP([inputs, 8], LayerStyle()), **options)
    state = {name: torch.randn(2, *value.shape[1:]) / 4 for name, value in one.state_dict().items()}
    both, x = with_members(one, state), 5 * torch.randn(2, 50, 4)
    x[..., 3] = torch.randint(5, (2, 50))
    torch.testing.assert_close(both.train()(x), both.eval()(x))
