blocks:
- problems:
    permuted_shakespeare: {tasks: 50, epochs: 100, batch_size: 8, model: decoder, precision: float32,
      adam_beta1: 0.9, adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null,
      schedule: constant, warmup: 0.0, diagnostics: basic, data: tiny_shakespeare, tokenizer: openai-community/gpt2,
      examples: 256, context: 128, width: 32, depth: 1, heads: 2, feed_forward: 256}
  optimizers: [adam]
  seeds: {tune: 0, final: 1}
  tune_fraction: 1.0
  prune: false
  algorithms:
    none: {lr: 0.001}
    l2: {lr: 0.001, strength: 0.0001}
