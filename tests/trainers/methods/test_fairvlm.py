import pytest
import torch

from fairdomain_hf import train
from fairdomain_hf.cli import main
from fairdomain_hf.errors import InputError
from fairdomain_hf.models import SEGMENTATION
from fairdomain_hf.models.losses import image_losses, soft_dice
from fairdomain_hf.tables.rows import read_table, write_table
from fairdomain_hf.trainers.objectives import FCL
from fairdomain_hf.trainers.runs.folder import write_recipe
from tests.trainers.tiny import DATA, options, prepared, text_encoder


def trainer_of(folder, **changes):
    return prepared(folder, "samed", "fairvlm", **changes).trainer


def losses_with(trainer, rewrites_of):
    trainer.model.eval()
    batch = trainer.next_batch()
    trainer.rewrites = [rewrites_of(row, prompt) for row, prompt in enumerate(trainer.source.prompts)]
    return batch, trainer.losses(batch, "main")


@pytest.mark.parametrize(("changes", "factor"), [({}, 3), ({"cpr_reduction": "mean"}, 1), ({"cpr_weight": 0.5}, 1.5)])
def test_k_copies_of_the_prompt_give_k_times_the_supervised_loss(changes, factor, tmp_path):
    trainer = trainer_of(tmp_path, objective="none", **changes)
    batch, losses = losses_with(trainer, lambda _, prompt: [prompt] * 3)
    logits, masks = trainer.run(batch.source).logits, batch.source.labels
    expected = (image_losses(SEGMENTATION, logits, masks) + 1 - soft_dice(logits, masks)).mean()
    torch.testing.assert_close(losses["source"], expected)
    torch.testing.assert_close(losses["cpr"], factor * expected)


def test_a_missing_counterfactual_adds_nothing_and_each_is_scored_on_its_own_images_mask(tmp_path):
    trainer = trainer_of(tmp_path)
    assert losses_with(trainer, lambda *_: [])[1]["cpr"] == 0
    chosen = trainer.source_rows()[5]
    batch, losses = losses_with(trainer, lambda row, _: ["the optic cup"] * int(row == chosen))
    lone = batch.source[5:6]
    lone.input_ids, lone.attention_mask = map(torch.from_numpy, trainer.processor.tokenize(["the optic cup"]).values())
    torch.testing.assert_close(losses["cpr"], trainer.sample_losses(trainer.run(lone), lone)[0] / 8)


def test_dafn_counts_the_original_prompts_alone(tmp_path):
    trainer = trainer_of(tmp_path, per_device_train_batch_size=2)
    batch = trainer.next_batch()
    assert trainer.losses(batch, "main")["cpr"] > 0
    assert trainer.network.dafn[-1].pending_sums[-1, 0, 0] == batch.source.attention_mask.sum()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {"srcp", "cpr", "dafn", "fcl"}),
        ({"srcp": False}, {"dafn", "fcl"}),
        ({"cpr": False}, {"srcp", "dafn", "fcl"}),
        ({"dafn": "None"}, {"srcp", "cpr", "fcl"}),
        ({"objective": "none"}, {"srcp", "cpr", "dafn"}),
    ],
)
def test_each_part_can_be_switched_off_alone(changes, expected, tmp_path):
    trainer = trainer_of(tmp_path, attributes="race,gender", **changes)
    losses = trainer.losses(trainer.next_batch(), "main")
    parts = {
        "srcp": any(trainer.rewrites),
        "cpr": "cpr" in losses,
        "dafn": list(trainer.network.config.dafn_groups) == ["gender", "race"],
        "fcl": isinstance(getattr(trainer.memory, "objective", None), FCL),
    }
    assert {part for part, is_on in parts.items() if is_on} == expected
    assert (losses.get("cpr", 0) > 0) == ("cpr" in expected)


def test_without_cpr_the_rewrites_take_turns_with_the_prompt(tmp_path):
    trainer = trainer_of(tmp_path, cpr=False)
    trainer.rewrites = [["cup"]] * len(trainer.source)
    lengths = torch.cat([trainer.next_batch().source.attention_mask.sum(1) for _ in range(4)])
    assert set(lengths.tolist()) == {3, 32}


def test_a_run_does_not_resume_under_other_rewrites(tmp_path):
    synonyms = tmp_path / "synonyms.csv"
    synonyms.write_text("term,synonym\nmmHg,torr\n")
    write_recipe(tmp_path / "run", prepared(tmp_path / "run", "samed", "fairvlm", synonyms=synonyms).resolved)
    synonyms.write_text("term,synonym\nthis,the present\n")
    with pytest.raises(InputError, match="the prompts changed"):
        trainer_of(tmp_path / "run", synonyms=synonyms)


def test_a_run_shares_the_commands_rewrites_and_trains_on_the_reviewed_file(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    flags = ["--similarity-encoder", text_encoder(), "--min-similarity", "0", "--max-attempts", "8"]
    assert main(["prompts", DATA, *flags, "--output-dir", str(tmp_path / "review")]) == 0
    monkeypatch.delattr("fairdomain_hf.prompts.selection._Search")  # so that nothing more can be generated
    generated = trainer_of(tmp_path / "generated", cpr_weight=0.5)

    table = read_table(tmp_path / "review" / "rewrites.csv")
    rejected, edited = [
        prompt for prompt, found in zip(generated.source.prompts, generated.rewrites, strict=True) if found
    ][:2]
    table.loc[table["prompt"] == rejected, "use"] = "no"
    table.loc[table["prompt"] == edited, "rewrite"] = "the optic cup"
    write_table(table, tmp_path / "reviewed.csv")
    one_step = {"max_steps": 1, "logging_strategy": "steps", "logging_steps": 1}
    run = train(**options(tmp_path / "run", "samed", "fairvlm", reviewed=tmp_path / "reviewed.csv", **one_step))
    assert run.trainer.rewrites == [
        {rejected: [], edited: ["the optic cup"]}.get(prompt, found)
        for prompt, found in zip(generated.source.prompts, generated.rewrites, strict=True)
    ]
    assert "reviewed counterfactuals" in capsys.readouterr().out
    assert "cpr_loss" in (run.folder / "history.json").read_text()


def test_it_needs_attributes_and_a_model_that_reads_text(tmp_path):
    with pytest.raises(InputError, match="Name them with --attributes"):
        trainer_of(tmp_path, attributes=None)
    with pytest.raises(InputError, match="only samed and lvit"):
        prepared(tmp_path, "daformer", "fairvlm")
