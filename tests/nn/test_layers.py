"""The faster forms of layers give the values of the plain ones."""

import torch

from ite_nets.nn.encoder import Columns, Encoder
from ite_nets.nn.layers import MLP, LayerStyle, TF32Linear, with_members


def test_training_and_prediction_read_the_same_ramps():
    columns = Columns((True, False, True, False), (0, 0, 0, 5))
    options = {"bins": 3, "gate_strength": 1.0, "embedding_decay": 1.0, "normalize": False}
    one = Encoder(columns, lambda inputs: MLP([inputs, 8], LayerStyle()), **options)
    state = {name: torch.randn(2, *value.shape[1:]) / 4 for name, value in one.state_dict().items()}
    both, x = with_members(one, state), 5 * torch.randn(2, 50, 4)
    x[..., 3] = torch.randint(5, (2, 50))
    torch.testing.assert_close(both.train()(x), both.eval()(x))


def test_the_tf32_layer_has_the_gradients_of_a_product():
    shapes = (2, 1, 4), (2, 5, 3), (2, 3, 4)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    torch.testing.assert_close(TF32Linear.apply(*inputs), torch.baddbmm(*inputs))
    assert torch.autograd.gradcheck(TF32Linear.apply, inputs)
