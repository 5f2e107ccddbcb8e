# The winners of `reproduce`, as tuned baselines: nothing here is tuned again. They were chosen on
# one seed and the first tasks only. docs/results.md has the method, and shows how to add your own.
seeds: {tune: 0, final: 5}
blocks:
  - problems: [permuted_mnist]
    optimizers: [sgd]
    algorithms:
      none: {}
      snr: {eta: 0.02}

  - problems: [random_label_cifar]
    optimizers: [sgd]
    algorithms:
      l2_init: {strength: 1e-3}
