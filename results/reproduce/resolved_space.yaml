blocks:
- problems:
    permuted_mnist: {tasks: 2400, epochs: 1, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 10000, pixels: unit, held_out: 0, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [sgd]
  seeds: {tune: 1, final: 5}
  tune_fraction: 0.2
  prune: true
  algorithms:
    none: {lr: 0.01}
    snr:
      eta: [0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08]
      lr: 0.01
    cbp:
      lr: 0.01
      rate: [1.0e-07, 1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1]
    redo:
      lr: 0.01
      period: [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0]
      tau: [0.0, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32]
    l2:
      lr: 0.01
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
    l2_init:
      lr: 0.01
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
    shrink_perturb:
      lr: 0.01
      shrink: [1.0e-08, 1.0e-07, 1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01]
      sigma: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
    layer_norm: {lr: 0.01}
- problems:
    permuted_mnist: {tasks: 2400, epochs: 1, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 10000, pixels: unit, held_out: 0, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [adam]
  seeds: {tune: 1, final: 5}
  tune_fraction: 0.2
  prune: true
  algorithms:
    none: {lr: 0.001}
    snr:
      eta: [0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08]
      lr: 0.001
    cbp:
      lr: 0.001
      rate: [1.0e-07, 1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1]
    redo:
      lr: 0.001
      period: [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0]
      tau: [0.0, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32]
    l2:
      lr: 0.001
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
    l2_init:
      lr: 0.001
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
    shrink_perturb:
      lr: 0.001
      shrink: [1.0e-08, 1.0e-07, 1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01]
      sigma: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
    layer_norm: {lr: 0.001}
- problems:
    random_label_mnist: {tasks: 100, epochs: 400, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 1200, pixels: unit, width: 100, depth: 2,
      widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [sgd]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.32
  prune: true
  algorithms:
    none: {lr: 0.1}
    snr:
      eta: [0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08]
      lr: 0.1
    cbp:
      lr: 0.1
      rate: [1.0e-07, 1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1]
- problems:
    random_label_mnist: {tasks: 100, epochs: 400, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 1200, pixels: unit, width: 100, depth: 2,
      widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [sgd]
  trials: 16
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.32
  prune: false
  algorithms:
    redo:
      lr: 0.1
      period: {low: 1.0, high: 64.0, log: true}
      tau: {low: 0.0, high: 0.32, log: false}
- problems:
    random_label_mnist: {tasks: 100, epochs: 400, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 1200, pixels: unit, width: 100, depth: 2,
      widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [sgd]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.32
  prune: true
  algorithms:
    l2:
      lr: 0.1
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
    l2_init:
      lr: 0.1
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
- problems:
    random_label_mnist: {tasks: 100, epochs: 400, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 1200, pixels: unit, width: 100, depth: 2,
      widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [sgd]
  trials: 16
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.32
  prune: false
  algorithms:
    shrink_perturb:
      lr: 0.1
      shrink: {low: 1.0e-08, high: 0.01, log: true}
      sigma: {low: 1.0e-06, high: 1.0, log: true}
- problems:
    random_label_mnist: {tasks: 100, epochs: 400, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 1200, pixels: unit, width: 100, depth: 2,
      widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [sgd]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.32
  prune: true
  algorithms:
    layer_norm: {lr: 0.1}
- problems:
    random_label_mnist: {tasks: 100, epochs: 400, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 1200, pixels: unit, width: 100, depth: 2,
      widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [adam]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.32
  prune: true
  algorithms:
    none: {lr: 0.001}
    snr:
      eta: [0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08]
      lr: 0.001
    cbp:
      lr: 0.001
      rate: [1.0e-07, 1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1]
- problems:
    random_label_mnist: {tasks: 100, epochs: 400, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 1200, pixels: unit, width: 100, depth: 2,
      widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [adam]
  trials: 16
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.32
  prune: false
  algorithms:
    redo:
      lr: 0.001
      period: {low: 1.0, high: 64.0, log: true}
      tau: {low: 0.0, high: 0.32, log: false}
- problems:
    random_label_mnist: {tasks: 100, epochs: 400, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 1200, pixels: unit, width: 100, depth: 2,
      widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [adam]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.32
  prune: true
  algorithms:
    l2:
      lr: 0.001
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
    l2_init:
      lr: 0.001
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
- problems:
    random_label_mnist: {tasks: 100, epochs: 400, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 1200, pixels: unit, width: 100, depth: 2,
      widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [adam]
  trials: 16
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.32
  prune: false
  algorithms:
    shrink_perturb:
      lr: 0.001
      shrink: {low: 1.0e-08, high: 0.01, log: true}
      sigma: {low: 1.0e-06, high: 1.0, log: true}
- problems:
    random_label_mnist: {tasks: 100, epochs: 400, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 1200, pixels: unit, width: 100, depth: 2,
      widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [adam]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.32
  prune: true
  algorithms:
    layer_norm: {lr: 0.001}
- problems:
    random_label_cifar: {tasks: 50, epochs: 400, batch_size: 16, model: cnn, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: cifar10, examples: 128, pixels: standardised, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0, channels: 16}
  optimizers: [sgd]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.64
  prune: true
  algorithms:
    none: {lr: 0.01}
    snr:
      eta: [0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08]
      lr: 0.01
    cbp:
      lr: 0.01
      rate: [1.0e-07, 1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1]
- problems:
    random_label_cifar: {tasks: 50, epochs: 400, batch_size: 16, model: cnn, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: cifar10, examples: 128, pixels: standardised, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0, channels: 16}
  optimizers: [sgd]
  trials: 16
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.64
  prune: false
  algorithms:
    redo:
      lr: 0.01
      period: {low: 1.0, high: 64.0, log: true}
      tau: {low: 0.0, high: 0.32, log: false}
- problems:
    random_label_cifar: {tasks: 50, epochs: 400, batch_size: 16, model: cnn, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: cifar10, examples: 128, pixels: standardised, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0, channels: 16}
  optimizers: [sgd]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.64
  prune: true
  algorithms:
    l2:
      lr: 0.01
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
    l2_init:
      lr: 0.01
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
- problems:
    random_label_cifar: {tasks: 50, epochs: 400, batch_size: 16, model: cnn, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: cifar10, examples: 128, pixels: standardised, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0, channels: 16}
  optimizers: [sgd]
  trials: 16
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.64
  prune: false
  algorithms:
    shrink_perturb:
      lr: 0.01
      shrink: {low: 1.0e-08, high: 0.01, log: true}
      sigma: {low: 1.0e-06, high: 1.0, log: true}
- problems:
    random_label_cifar: {tasks: 50, epochs: 400, batch_size: 16, model: cnn, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: cifar10, examples: 128, pixels: standardised, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0, channels: 16}
  optimizers: [sgd]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.64
  prune: true
  algorithms:
    layer_norm: {lr: 0.01}
- problems:
    random_label_cifar: {tasks: 50, epochs: 400, batch_size: 16, model: cnn, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: cifar10, examples: 128, pixels: standardised, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0, channels: 16}
  optimizers: [adam]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.64
  prune: true
  algorithms:
    none: {lr: 0.001}
    snr:
      eta: [0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08]
      lr: 0.001
    cbp:
      lr: 0.001
      rate: [1.0e-07, 1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1]
- problems:
    random_label_cifar: {tasks: 50, epochs: 400, batch_size: 16, model: cnn, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: cifar10, examples: 128, pixels: standardised, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0, channels: 16}
  optimizers: [adam]
  trials: 16
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.64
  prune: false
  algorithms:
    redo:
      lr: 0.001
      period: {low: 1.0, high: 64.0, log: true}
      tau: {low: 0.0, high: 0.32, log: false}
- problems:
    random_label_cifar: {tasks: 50, epochs: 400, batch_size: 16, model: cnn, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: cifar10, examples: 128, pixels: standardised, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0, channels: 16}
  optimizers: [adam]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.64
  prune: true
  algorithms:
    l2:
      lr: 0.001
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
    l2_init:
      lr: 0.001
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001, 0.01, 0.1, 1.0]
- problems:
    random_label_cifar: {tasks: 50, epochs: 400, batch_size: 16, model: cnn, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: cifar10, examples: 128, pixels: standardised, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0, channels: 16}
  optimizers: [adam]
  trials: 16
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.64
  prune: false
  algorithms:
    shrink_perturb:
      lr: 0.001
      shrink: {low: 1.0e-08, high: 0.01, log: true}
      sigma: {low: 1.0e-06, high: 1.0, log: true}
- problems:
    random_label_cifar: {tasks: 50, epochs: 400, batch_size: 16, model: cnn, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: cifar10, examples: 128, pixels: standardised, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0, channels: 16}
  optimizers: [adam]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.64
  prune: true
  algorithms:
    layer_norm: {lr: 0.001}
