# What each default is worth. It scores validation data, so that it may decide them.
extends: real-shifts
seeds: [0]
evaluate: {split: validation}
parts:
  skin:
    rows: &segmenters
      erm: {method: erm}
      erm, held, with Dice: {hold_statistics: true, soft_dice_weight: 1}
      robust: {method: robust}
      no restyling: {method: robust, restyle: 0}
      no target colours: {method: robust, target_colours: 0}
      no swelling: {method: robust, swell: 0}
      no matching: {method: robust, match_proportions: 0}
      no held statistics: {method: robust, hold_statistics: false}
      no Dice loss: {method: robust, soft_dice_weight: 0}
      daformer: {method: daformer}
      daformer, not held: {method: daformer, hold_statistics: false}
      daformer, not held, batch teacher: {method: daformer, hold_statistics: false, teacher_statistics: batch}
      pixmatch: {method: pixmatch}
      cbst: {method: cbst}
      daformer-dg: {method: daformer-dg}
      irm: {method: irm}
      irm, held, with Dice: {method: irm, hold_statistics: true, soft_dice_weight: 1}
      gin-ipa: {method: gin-ipa}
      gin-ipa, held: {method: gin-ipa, hold_statistics: true}
  drishti-to-refuge:
    rows: *segmenters
  refuge-to-drishti:
    evaluate: &unlabelled {split: train}  # the target has few validation images, and no run sees these labels
    rows: *segmenters
  lungs:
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
