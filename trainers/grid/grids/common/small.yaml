# The smoke run that every shipped grid has. Without a backbone, each model is a small one from scratch.
presets:
  small:
    notes: A smoke run of a few steps. It shows that the grid works, and its scores mean nothing.
    defaults:
      data: simulated:patients=300,size=64
    seeds: [0]
    resamples: 100
    budget:
      max_steps: 8
      image_size: 64
    settings:
      backbone: null
      model_config: null
      warmup_steps: null
      save_strategy: "no"
