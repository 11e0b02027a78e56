"""Six steps of a tiny transformer in OLMo-core's trainer, with checkpoints on the way."""

import numpy as np
from olmo_core.data import DataCollator, TokenizerConfig
from olmo_core.data.composable import (
    ComposableDataLoader,
    ConcatAndChunkInstanceSource,
    InMemoryTokenSource,
)
from olmo_core.nn.transformer import TransformerConfig
from olmo_core.optim import AdamWConfig
from olmo_core.train import (
    Duration,
    TrainerConfig,
    prepare_training_environment,
    teardown_training_environment,
)
from olmo_core.train.callbacks import CheckpointerCallback
from olmo_core.train.train_module import TransformerTrainModuleConfig


def save_weights(model, path):
    np.savez(path, **{name: value.numpy() for name, value in model.state_dict().items()})


def main():
    prepare_training_environment(seed=1, backend=None)
    tokens = InMemoryTokenSource(np.random.randint(2, 64, 1024), work_dir="work")
    loader = ComposableDataLoader(
        ConcatAndChunkInstanceSource(tokens, sequence_length=16, work_dir="work"),
        collator=DataCollator(pad_token_id=1),
        tokenizer=TokenizerConfig(vocab_size=64, eos_token_id=0, pad_token_id=1),
        work_dir="work",
        global_batch_size=64,
        seed=2,
    )
    model = TransformerConfig.llama_like(d_model=16, vocab_size=64, n_layers=2, n_heads=2).build()
    module = TransformerTrainModuleConfig(
        rank_microbatch_size=32, max_sequence_length=16, optim=AdamWConfig(lr=0.01)
    ).build(model)
    save_weights(model, "first.npz")
    config = TrainerConfig(save_folder="run", max_duration=Duration.steps(6))
    config.add_callback("checkpointer", CheckpointerCallback(save_interval=3, save_async=False))
    config.build(module, loader).fit()
    save_weights(model, "last.npz")
    teardown_training_environment()


if __name__ == "__main__":
    main()
