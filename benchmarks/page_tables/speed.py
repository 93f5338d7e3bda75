"""From the benchmarks of time and memory."""

from typing import Any

from page_tables.kept import Table, read_json

GPU_WORKLOADS = {
    "daformer-fia": "MiT-B5, 512 px, 2 + 2 images",
    "irm-fia": "Swin-B, 224 px, 64 images",
    "fairvlm": "SAMed on ViT-B, 512 px, 8 images with 3 rewrites each",
}
VOLUME_SCORERS = {
    "ours": "Ours",
    "monai": "MONAI 1.6",
    "mikan-rs": "mikan-rs 0.1",
    "surface-distance": "surface-distance 0.1",
}


def segmenters() -> Table:
    seconds = read_json("segmenters/default")["cpu_seconds"]
    runs = {
        "`fpn`, with fetching and augmenting the batch": ("default", "default in float32"),
        "MONAI's `FlexibleUNet`, without": ("MONAI in bf16", "MONAI"),
    }
    rows = [[name, *(f"{seconds[key]:.2f}" for key in keys)] for name, keys in runs.items()]
    return [["A step of 8 images of 256 px on ResNet-18 (`segmenters.py`)", "bf16", "float32"], *rows]


def gpu_steps() -> Table:
    def cost(path: dict[str, Any] | None) -> str:
        return f"{path['step_ms']:.0f} ms, {path['peak_memory_mb'] / 1000:.1f} GB" if path else "-"

    paths = ("plain", "tuned", "compiled (default)")
    rows = [
        [f"`{name}`: {GPU_WORKLOADS[name]}", *(cost(own.get(path)) for path in paths)]
        for name, own in read_json("steps_gpu")["results"].items()
    ]
    return [["Workload", "Plain", "Default", "With `--torch-compile`"], *rows]


def audits() -> Table:
    def cost(command: dict[str, Any]) -> str:
        return f"{command['cpu_seconds']:.1f} s, {command['peak_mb']} MB"

    kept = read_json("audit_speed")
    cases, masks = kept["audit_2000_cases"], kept["dice_and_iou_512_px"]
    return [
        ["Work (`audit_speed.py`)", "Ours", "A peer"],
        [
            "2,000 cases, seven metrics, 200 resamples",
            f"{cases['ours_seconds']:.2f} s",
            f"fairlearn 0.15, AUC alone: {cases['fairlearn_seconds']:.1f} s",
        ],
        [
            "Dice and IoU of two classes at 512 px",
            f"{masks['ours_ms']:.2f} ms",
            f"MONAI 1.6: {masks['monai_ms']:.1f} ms, or {masks['ratio_if_monai_is_given_one_hot_masks']:.0f} times "
            "ours without its one-hot encoding",
        ],
        ["The command on 200,000 classified cases", cost(kept["command_200000_cases"]), ""],
        [
            "The same with 14 findings and two attributes (`multi_label.py`)",
            cost(read_json("multi_label")["command"]),
            "",
        ],
        ["The command on 300 pairs of 512 px masks", cost(kept["command_300_mask_pairs"]), ""],
    ]


def volumes() -> Table:
    rows = [
        [name.capitalize(), *(f"{own['cpu_seconds'][scorer]:.3f}" for scorer in VOLUME_SCORERS)]
        for name, own in read_json("volumes").items()
        if "cpu_seconds" in own
    ]
    return [["Dice and HD95 in 160 x 384 x 384 voxels (`volumes.py`)", *VOLUME_SCORERS.values()], *rows]
