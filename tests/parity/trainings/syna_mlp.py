"""Five steps of a small classifier in syna."""

import numpy as np
from syna import functions, models, optim


def save_weights(model, path):
    layers = {"hidden": model.layers[0], "output": model.layers[1]}
    np.savez(path, **{name: layer.W.data for name, layer in layers.items()})


np.random.seed(0)
x, labels = np.random.randn(8, 3), np.arange(8) % 2
model = models.MLP([4, 2])
model(x)  # which creates the weights
save_weights(model, "first.npz")
optimizer = optim.SGD(0.5).setup(model)
for _ in range(5):
    loss = functions.softmax_cross_entropy(model(x), labels)
    model.cleargrads()
    loss.backward()
    optimizer.update()
save_weights(model, "last.npz")
