"""Narrow networks in the layouts of the published checkpoints."""

import json

import torch


def _random(shapes, seed):
    generator = torch.Generator().manual_seed(seed)
    state = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return {name: x / x[0].numel() ** 0.5 if x.ndim > 1 else 0.5 + x.abs() / 4 for name, x in state.items()}


def _layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def _hazard(name, width):
    return _layer(f"{name}.hazard_fc", 6, width) | _layer(f"{name}.base_hazard_fc", 1, width)


def lungevaty_state(seed=0, tokens=9600):
    width, hidden, block = 132, 352, "encoder.blocks.0"
    shapes = {"cls_token": (1, 1, width), "pool_token": (1, 1, width), "encoder.pos_embed": (1, tokens, width)}
    shapes |= {"mha.in_proj_weight": (3 * width, width), "mha.in_proj_bias": (3 * width,)}
    shapes |= _layer("down_projection.proj", width, 1, 8, 8, 8) | {f"{block}.attn.k_proj.weight": (width, width)}
    for name in (f"{block}.attn.q_proj", f"{block}.attn.v_proj", f"{block}.attn.proj", "mha.out_proj"):
        shapes |= _layer(name, width, width)
    for name in (f"{block}.norm1", f"{block}.norm2", "encoder.norm"):
        shapes |= _layer(name, width)
    shapes |= _layer(f"{block}.mlp.fc1_g", hidden, width) | _layer(f"{block}.mlp.fc1_x", hidden, width)
    shapes |= _layer(f"{block}.mlp.norm", hidden) | _layer(f"{block}.mlp.fc2", width, hidden)
    return _random(shapes | _layer("classifier.0", width, 3 * width) | _hazard("classifier.3", width), seed)


def r3d_state(seed=0, width=2):
    """With torchvision's names."""
    kernels, inputs = {"stem": (width, 3, 3, 7, 7)}, width
    for stage in range(1, 5):
        outputs = width * 2 ** (stage - 1)
        kernels[f"layer{stage}.0.conv1"] = (outputs, inputs, 3, 3, 3)
        kernels |= {f"layer{stage}.{name}": (outputs, outputs, 3, 3, 3) for name in ("0.conv2", "1.conv1", "1.conv2")}
        if stage > 1:
            kernels[f"layer{stage}.0.downsample"] = (outputs, inputs, 1, 1, 1)
        inputs = outputs
    shapes = {f"{name}.0.weight": shape for name, shape in kernels.items()}
    for field in ("weight", "bias", "running_mean", "running_var"):
        shapes |= {f"{name}.1.{field}": shape[:1] for name, shape in kernels.items()}
    return _random(shapes, seed) | {f"{name}.1.num_batches_tracked": torch.tensor(3) for name in kernels}


def sybil_state(seed=0, width=2):
    features = 8 * width
    shapes = _layer("pool.hidden_fc", features, 3 * features) | _hazard("prob_of_failure_layer", features)
    shapes["pool.volume_pool2.conv1d.weight"] = (features, features, 11)
    for name in ("image_pool1", "volume_pool1", "volume_pool2.aggregate"):
        shapes |= _layer(f"pool.{name}.attention_fc", 1, features)
    trunk = r3d_state(seed, width).items()
    state = {"image_encoder." + name.replace("stem", "0").removeprefix("layer"): tensor for name, tensor in trunk}
    return {f"model.{name}": tensor for name, tensor in (state | _random(shapes, seed)).items()}


def write_sybil_release(folder):
    """Five members, and a calibrator whose year-k risk is the mean of score / 10 and the constant k / 100."""
    folder.mkdir()
    for seed in range(5):
        torch.save({"state_dict": sybil_state(seed)}, folder / f"member{seed}.ckpt")
    tenth = {"coef": [[2.0]], "intercept": [-1.0], "x0": [-1, 1], "y0": [0, 0.1], "x_min": -1, "x_max": 1}
    years = {f"Year{k}": [tenth, tenth | {"y0": [0, k / 100], "intercept": [5.0]}] for k in range(1, 7)}
    (folder / "sybil_ensemble_simple_calibrator.json").write_text(json.dumps(years))
    return folder
