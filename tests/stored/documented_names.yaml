# What README.md, docs/ and metrics/*/README.md showed at commit 284161c. Never delete an entry. To retire one, list it
# under `removed` with its key, as in ["audit: --margin"], and name it with its upgrade step in CHANGELOG.md.
removed: []

# The names in each module.
modules:
  fairdomain_hf:
    [adapt, audit, benchmark, compare, evaluate_model, export_model, load_dataset, plan, predict, train, wrap,
     FairIdentityAttention]
  fairdomain_hf.data:
    [describe]
  fairdomain_hf.images:
    [read_geometry, read_image, read_mask, read_volume, write_label_map]
  fairdomain_hf.models:
    [CDTrans, CDTrans.from_backbone, CDTrans.streams, Classifier, Classifier.from_backbone, DAFN, DAFN.moments,
     DAFN.update, DAFormer, DAFormer.from_backbone, FPN, FPN.from_backbone, FPN.push_to_hub, FPN.with_dafn,
     FPN.with_fia, FairProcessor, FairProcessor.post_process_semantic_segmentation, FairProcessor.push_to_hub,
     StockModel, TransUNet, TransUNet.from_backbone, present]
  fairdomain_hf.models.adapters:
    [load_adapter]
  fairdomain_hf.prompts:
    [SRCPSettings, counterfactuals]
  fairdomain_hf.prompts.guard:
    [MeaningGuard, MeaningGuard.objection]
  fairdomain_hf.prompts.synonyms:
    [Synonyms]
  fairdomain_hf.reports:
    [print_audit, print_comparison, save_audit, save_comparison]
  fairdomain_hf.scoring:
    [group_scores, read_audit, score_masks]
  fairdomain_hf.trainers:
    [Batch, DAFormerSettings, DAFormerTrainer, FairTrainer, Losses, METHODS, Phase, Settings, setting]
  fairdomain_hf.trainers.objectives:
    [GroupDRO]

# The members of what each function returns.
results:
  adapt():
    [decision, record]
  audit():
    [to_dict]
  benchmark():
    [cells, failed, folder]
  compare():
    [to_dict]
  describe():
    [attributes, mask_classes, split_origin]
  evaluate_model():
    [audit, summary, variants]
  load('equity_scaled'):
    [add, add_batch, compute, for_trainer]
  load('group_disparity'):
    [add, add_batch, compute, for_trainer]
  plan():
    [detectable_gap, notes, save, table, worklist]
  predict():
    [table]
  train():
    [audit, trainer]
  train().trainer:
    [adapts, argument_defaults, batch_wide_term, before_step, check_model, disk_array, learning_rates, losses, memory,
     min_environments, model, model_defaults, needs_features, needs_target, network, network.task.probabilities, phases,
     prepare, push_to_hub, record, refresh, refresh_steps, rng, run_together, save_model, settings, settings_class,
     source_rows, step, step_at, sum_over_ranks, summary, supervised_loss, sweep, target_sample, tasks, weighted]

# What each command's --help lists.
help:
  predict:
    [--batch-size, --columns, --device, --help, --outlines, --output-dir, --patient, --prompt-column, --split, --text,
     --window, --withhold]
  plan:
    [--attributes, --bins, --columns, --gap, --help, --labels, --output-dir, --positive-label, --seed, --split,
     --spread]
  audit:
    [--adjust-for, --attributes, --bins, --blank-labels, --columns, --data-name, --full, --help, --id,
     --lower-is-better, --margin, --mask-values, --model-name, --note, --nsd-tolerance, --output-dir, --positive-label,
     --prediction-values, --predictions, --references, --require, --resamples, --scaling, --seed, --skip-missing,
     --source, --spacing, --split, --target, --threshold, --uncertain-labels, --values]
  adapt:
    [--attributes, --bins, --blank-labels, --columns, --data, --grey-scaling, --help, --labels, --learning-rate,
     --link-patients, --mask-values, --max-steps, --output-dir, --positive-label, --prompts, --race-coding, --seed,
     --source, --split-lists, --target, --uncertain-labels, --unchecked, --use-cpu, --validation-share, --window]
  export:
    [--help, --output-dir]
  train:
    [--attributes, --audit-split, --augment, --backbone, --bins, --blank-labels, --columns, --config, --dafn, --data,
     --dice-weight, --environments, --fia, --flip, --grey-scaling, --head-lr-factor, --help, --hold-statistics,
     --hub-model-id, --hub-private-repo, --hub-token, --image-mean, --image-size, --image-std, --link-patients, --lora,
     --lora-rank, --mask-values, --method, --model, --model-config, --objective, --objective-attributes, --output-dir,
     --pad, --pool-rare-groups, --positive-label, --prompt-template, --prompts, --push-to-hub, --race-coding,
     --save-total-limit, --soft-dice-weight, --source, --split-lists, --target, --text-encoder, --text-length,
     --uncertain-labels, --validation-share, --window]
  evaluate:
    [--adjust-for, --attributes, --batch-size, --bins, --blank-labels, --candidate-count, --columns,
     --counterfactual-count, --data, --device, --diversity-weight, --domains, --findings, --full, --generator,
     --generator-model, --grey-scaling, --help, --label-map, --link-patients, --margin, --mask-values, --max-attempts,
     --max-distance, --meaning-guard, --min-distance, --min-similarity, --neutralise, --nsd-tolerance, --output-dir,
     --positive-label, --prompt-column, --prompts, --protocols, --race-coding, --rephrase, --require, --resamples,
     --reviewed, --same-patients, --scaling, --seed, --similarity-encoder, --skip-missing, --source, --split,
     --split-lists, --srcp-seed, --synonym-rate, --synonyms, --target, --threshold, --uncertain-labels,
     --validation-share, --window, --withhold]
  compare:
    [--attributes, --full, --help, --output-dir, --resamples, --seed]
  benchmark:
    [--attributes, --dry-run, --help, --method-file, --output-dir, --parts, --preset, --resamples, --rows, --seeds,
     --shard, --tables-only, fairdomain-table-1, fairdomain-table-2, fairdomain-table-3, fairdomain-table-4,
     fairvlm-figure-7, fairvlm-table-9, fairvlm-table-10, fairvlm-table-11, fairvlm-table-12, fairvlm-table-13,
     fairvlm-table-14, fairvlm-table-15, fairvlm-table-16, real-shifts, simulated-classification,
     simulated-segmentation]
  prompts:
    [--blank-labels, --candidate-count, --columns, --counterfactual-count, --diversity-weight, --findings, --generator,
     --generator-model, --grey-scaling, --help, --link-patients, --mask-values, --max-attempts, --max-distance,
     --meaning-guard, --min-distance, --min-similarity, --neutralise, --output-dir, --positive-label, --prompts,
     --race-coding, --rephrase, --reviewed, --similarity-encoder, --split-lists, --srcp-seed, --synonym-rate,
     --synonyms, --uncertain-labels, --validation-share, --window]
  data inspect:
    [--attributes, --bins, --blank-labels, --columns, --data, --grey-scaling, --help, --link-patients, --mask-values,
     --output-dir, --positive-label, --prompts, --race-coding, --split-lists, --task, --uncertain-labels,
     --validation-share, --window]
  data export:
    [--attributes, --blank-labels, --columns, --data, --grey-scaling, --help, --link-patients, --mask-values,
     --output-dir, --positive-label, --prompts, --race-coding, --split-lists, --task, --text, --uncertain-labels,
     --validation-share, --window]
  data simulate:
    [--disparity, --help, --layout, --output-dir, --patients, --seed, --size]
  train --method erm: []
  train --method robust:
    [--encoder-lr-factor, --match-proportions, --restyle, --swell, --target-colours]
  train --method daformer:
    [--confidence-threshold, --feature-distance-weight, --jitter, --joint-pass, --match-proportions, --mixed-attributes,
     --rare-class-min-pixels, --rare-class-sampling, --rare-class-temperature, --restyle, --restyle-source,
     --source-only, --target-colours, --teacher-momentum, --teacher-statistics, --unmixed-share]
  train --method gin-ipa:
    [--consistency-weight, --gin-layers, --gin-width, --ipa-cells, --views]
  train --method cdtrans:
    [--rounds, --source-only]
  train --method cgdm:
    [--encoder-steps, --entropy-weight, --gradient-weight, --pseudo-label-weight, --rounds, --source-only]
  train --method irm:
    [--penalty-warmup, --penalty-weight]
  train --method group-dro:
    [--group-step-size, --size-adjustment]
  train --method g2dm:
    [--aggregation, --discriminator-lr-factor, --nadir-slack, --projection-size, --task-share]
  train --method pixmatch:
    [--confidence-threshold, --consistency-weight, --cutmix-weight, --fourier-weight, --fourier-window, --min-crop-area,
     --restyle, --source-only, --target-colours, --teacher-statistics]
  train --method cbst:
    [--max-portion, --portion, --portion-step, --restyle, --rounds, --source-only, --target-colours, --target-weight,
     --teacher-statistics]
  train --method daformer-dg:
    [--distortion, --feature-distance-weight, --rare-class-min-pixels, --rare-class-sampling, --rare-class-temperature,
     --restyle, --target-colours]
  train --method aadg:
    [--controller-learning-rate, --copy-per-policy, --domain-momentum, --policies, --ppo-updates, --rounds,
     --source-only]
  train --method fairvlm:
    [--balance-groups, --candidate-count, --counterfactual-count, --cpr, --cpr-reduction, --cpr-weight,
     --diversity-weight, --fcl-form, --fcl-group-weights, --fcl-rate, --fcl-straight-through, --fcl-weight, --findings,
     --generator, --generator-model, --max-attempts, --max-distance, --meaning-guard, --min-distance, --min-similarity,
     --neutralise, --rephrase, --reviewed, --similarity-encoder, --srcp, --srcp-seed, --synonym-rate, --synonyms]
  train --objective fcl:
    [--balance-groups, --fcl-form, --fcl-group-weights, --fcl-rate, --fcl-straight-through, --fcl-weight]
  train --objective group-dro:
    [--balance-groups, --dro-size-adjustment, --dro-step-size]
  train --objective adversarial:
    [--balance-groups, --reversal-strength]
  train --objective febs:
    [--balance-groups, --febs-form, --febs-gamma, --febs-share]

# Flags that --help leaves out: those of TrainingArguments, and the inputs of shipped grids. Each has a value to try.
unlisted:
  train:
    [--bf16=false, --gradient-accumulation-steps=1, --gradient-checkpointing=false, --hub-revision=main,
     --label-smoothing-factor=0.1, --learning-rate=0.1, --load-best-model-at-end=false, --max-steps=1,
     --per-device-train-batch-size=2, --save-steps=1, --seed=0, --torch-compile=false, --torch-compile-mode=default,
     --use-cpu=true, --weight-decay=0.1]
  benchmark fairvlm-table-9 --data=missing --output-dir=grid:
    [--protected=race]
  benchmark fairvlm-table-11 --data=missing --output-dir=grid:
    [--generated-prompts=text, --manual-prompts=text]
  benchmark fairvlm-table-12 --data=missing --output-dir=grid:
    [--label-map=lesion=cup, --mosmed=folder, --qata=folder]
