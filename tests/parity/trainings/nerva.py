"""Two epochs of nerva-jax's own training loop, on data that went through an npz file."""

import numpy as np
from nerva_jax.datasets import create_npz_dataloaders
from nerva_jax.learning_rate import parse_learning_rate
from nerva_jax.loss_functions import parse_loss_function
from nerva_jax.multilayer_perceptron import parse_multilayer_perceptron
from nerva_jax.training import stochastic_gradient_descent
from nerva_jax.utilities import save_dict_to_npz

np.random.seed(0)
x, labels = np.random.randn(8, 3), np.arange(8) % 2
save_dict_to_npz("data.npz", {"Xtrain": x, "Ttrain": labels, "Xtest": x, "Ttest": labels})
model = parse_multilayer_perceptron(
    ["ReLU", "Linear"], [3, 4, 2], ["Momentum(mu=0.9)"] * 2, ["XavierNormal"] * 2
)
model.save_weights_and_bias("first.npz")
loss, rate = parse_loss_function("SoftmaxCrossEntropy"), parse_learning_rate("Constant(0.1)")
stochastic_gradient_descent(model, 2, loss, rate, *create_npz_dataloaders("data.npz", 4))
model.save_weights_and_bias("last.npz")
