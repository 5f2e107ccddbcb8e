blocks:
- problems:
    permuted_mnist: {tasks: 2400, epochs: 1, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 10000, pixels: unit, held_out: 0, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [sgd]
  seeds: {tune: 1, final: 3}
  tune_fraction: 0.2
  prune: true
  algorithms:
    upgd:
      beta: [0.99, 0.9999]
      lr: 0.01
      sigma: [0.01, 0.1]
      weight_decay: [0.001, 0.01]
    swr:
      lr: 0.01
      period: [512, 2048]
      threshold: [1.0e-05, 0.0001, 0.001, 0.01]
    fire:
      iterations: [5, 10, 20]
      lr: 0.01
    l2_er:
      lr: 0.01
      rho: [0.0001, 0.001, 0.01]
      strength: [5.0e-05, 0.0005]
    hare_tortoise:
      lr: 0.01
      mu: [0.99, 0.999, 0.9999]
      period: [490, 1960]
    boundary_shrink:
      body: [0.0, 0.2, 0.4, 0.8]
      head: [0.2, 1.0]
      lr: 0.01
    regrama:
      lr: 0.01
      tau: [0.01, 0.025, 0.05, 0.1, 0.25]
    spectral:
      lr: 0.01
      strength: [0.0001, 0.0003, 0.001, 0.003, 0.01]
    weight_clipping:
      kappa: [1.0, 2.0, 3.0, 4.0, 5.0]
      lr: 0.01
    layer_norm+snr:
      eta: [0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08]
      lr: 0.01
    snr+l2_init:
      eta: [0.01, 0.04]
      lr: 0.01
      strength: [1.0e-06, 1.0e-05, 0.0001, 0.001]
- problems:
    permuted_mnist: {tasks: 2400, epochs: 1, batch_size: 16, model: mlp, precision: float32, adam_beta1: 0.9,
      adam_beta2: 0.999, adam_epsilon: 1.0e-07, activation: relu, init: null, clip_norm: null, schedule: constant,
      warmup: 0.0, diagnostics: basic, data: mnist, examples: 10000, pixels: unit, held_out: 0, width: 100,
      depth: 2, widths: null, batch_norm: false, dropout: 0.0}
  optimizers: [sgd]
  seeds: {tune: 0, final: 3}
  tune_fraction: 1.0
  prune: false
  algorithms:
    normalize_project: {lr: 0.01}
    deep_fourier: {lr: 0.01}
    crelu: {lr: 0.01}
    none: {lr: 0.01}
    snr: {eta: 0.02, lr: 0.01}
    cbp: {lr: 0.01, rate: 0.0001}
    redo: {lr: 0.01, period: 4.0, tau: 0.0}
    l2: {lr: 0.01, strength: 0.001}
    l2_init: {lr: 0.01, strength: 0.001}
    shrink_perturb: {lr: 0.01, shrink: 1.0e-05, sigma: 0.0001}
    layer_norm: {lr: 0.01}
