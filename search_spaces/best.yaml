# The winners of `reproduce` and `leaderboard`, as tuned baselines: nothing here is tuned again.
# They were chosen on one seed and the first tasks only. docs/results.md has the method, and shows
# how to add your own.
seeds: {tune: 0, final: 5}
replaceable: true
blocks:
  - problems: [permuted_mnist]
    optimizers: [sgd]
    algorithms:
      none: {}
      snr: {eta: 0.02}
      cbp: {rate: 1e-4}
      redo: {period: 4, tau: 0}
      l2: {strength: 1e-3}
      l2_init: {strength: 1e-3}
      shrink_perturb: {shrink: 1e-5, sigma: 1e-4}
      layer_norm: {}
      # From `leaderboard`.
      upgd: {beta: 0.99, sigma: 0.01, weight_decay: 1e-3}
      swr: {threshold: 1e-4, period: 512}
      fire: {iterations: 20}
      l2_er: {rho: 1e-4, strength: 5e-4}
      hare_tortoise: {mu: 0.9999, period: 1960}
      boundary_shrink: {body: 0.2, head: 0.2}
      regrama: {tau: 0.01}
      spectral: {strength: 3e-3}
      weight_clipping: {kappa: 1}
      layer_norm+snr: {eta: 0.01}
      snr+l2_init: {eta: 0.01, strength: 1e-4}
      normalize_project: {}
      deep_fourier: {}
      crelu: {}

  - problems: [permuted_mnist]
    optimizers: [adam]
    algorithms:
      none: {}
      snr: {eta: 0.08}
      cbp: {rate: 0.01}
      redo: {period: 1, tau: 0.32}
      l2: {strength: 1e-3}
      l2_init: {strength: 1e-3}
      shrink_perturb: {shrink: 1e-4, sigma: 0.01}
      layer_norm: {}

  - problems: [random_label_mnist]
    optimizers: [sgd]
    algorithms:
      none: {}
      snr: {eta: 0.02}
      cbp: {rate: 0.01}
      redo: {period: 1.2800868007098298, tau: 0.16578557145889175}
      l2: {strength: 1e-3}
      l2_init: {strength: 1e-3}
      shrink_perturb: {shrink: 4.135997393839895e-05, sigma: 0.0018590843630169633}
      layer_norm: {}

  - problems: [random_label_mnist]
    optimizers: [adam]
    algorithms:
      none: {}
      snr: {eta: 0.08}
      cbp: {rate: 0.01}
      # It won on the tuning seed, and fails on the fresh ones.
      redo: {period: 2.49557557962068, tau: 0.31339908541066913}
      l2: {strength: 1e-3}
      l2_init: {strength: 1e-4}
      shrink_perturb: {shrink: 0.0005627949975223142, sigma: 0.0014906288366101645}
      layer_norm: {}

  - problems: [random_label_cifar]
    optimizers: [sgd]
    algorithms:
      none: {}
      snr: {eta: 0.04}
      cbp: {rate: 1e-3}
      redo: {period: 1.343704915060043, tau: 0.027881375904493026}
      l2_init: {strength: 0.01}
      layer_norm: {}
      # These two won on the tuning seed, and fail on two fresh seeds of three.
      l2: {strength: 1e-3}
      shrink_perturb: {shrink: 4.135997393839895e-05, sigma: 0.0018590843630169633}

  - problems: [random_label_cifar]
    optimizers: [adam]
    algorithms:
      none: {}
      snr: {eta: 0.04}
      cbp: {rate: 1e-3}
      # The best of its search, but it guesses on about half of the tasks.
      redo: {period: 1.0946868354206245, tau: 0.16040678685270113}
      l2: {strength: 1e-3}
      l2_init: {strength: 1e-3}
      shrink_perturb: {shrink: 0.0005627949975223142, sigma: 0.0014906288366101645}
      layer_norm: {}
