# What each default is worth. It scores validation data, so that it may decide them.
extends: real-shifts
seeds: [0]
evaluate: {split: validation}
parts:
  skin:
    rows: &segmenters
      robust: {method: robust}
      no restyling: {method: robust, restyle: 0}
      no target colours: {method: robust, target_colours: 0}
      neither of those: {method: robust, restyle: 0, target_colours: 0}
      roughened: {method: robust, roughen: true}
      no swelling: {method: robust, swell: 0}
      no matching: {method: robust, match_proportions: 0}
      no held statistics: {method: robust, hold_statistics: false}
      no Dice loss: {method: robust, soft_dice_weight: 0}
      erm: {method: erm}
      daformer: {method: daformer}
      daformer, no matching: {method: daformer, match_proportions: 0}
      daformer, batch teacher: &published
        {method: daformer, match_proportions: 0, soft_dice_weight: 0, hold_statistics: false, teacher_statistics: batch}
      daformer, running teacher: {<<: *published, teacher_statistics: running}
  drishti-to-refuge:
    rows: *segmenters
  refuge-to-drishti:
    evaluate: &unlabelled {split: train}  # the target has few validation images, and no run sees these labels
    rows: *segmenters
  malignancy:
    evaluate: *unlabelled
    rows: &classifiers
      erm: {method: erm}
      robust: {method: robust}
      no restyling: {method: robust, restyle: 0}
      no target colours: {method: robust, target_colours: 0}
      no held statistics: {method: robust, hold_statistics: false}
      full rate: {method: robust, encoder_lr_factor: 1}
      full rate, not held: {method: robust, encoder_lr_factor: 1, hold_statistics: false}
  tuberculosis:
    evaluate: *unlabelled
    rows: *classifiers
