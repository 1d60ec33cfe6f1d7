import os
import pickle

import numpy as np
import pytest
import torch

import lungevaty
from lungevaty.hardware import capacity
from lungevaty.inference.model import Model, load_model
from lungevaty.inference.scorer import Scorer
from lungevaty.tables.prediction_rows import SCORES
from tests.support.batches import write_chests
from tests.support.models import tiny_model_folder


def test_each_gpu_gets_one_copy_and_a_process_loads_once_a_run(tmp_path, monkeypatch):
    folder, asked_for = tiny_model_folder(tmp_path / "model"), []

    def load_on_cpu(paths, device, precision):
        asked_for.append(device)
        return load_model(paths, device="cpu", precision=precision)

    monkeypatch.setattr("lungevaty.inference.model.load_model", load_on_cpu)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    for _ in range(2):
        sent = pickle.dumps(Scorer.of(folder, "auto", "float32"))
        assert pickle.loads(sent).load() == pickle.loads(sent).load()
    assert asked_for == ["cuda:0", "cuda:1"] * 2


@pytest.mark.skipif(capacity.usable_cores() < 2 or not hasattr(os, "sched_getaffinity"), reason="needs two cores")
def test_a_batch_on_many_cores_runs_each_pass_on_cores_of_its_own(tmp_path, monkeypatch):
    manifest, model, places = write_chests(tmp_path, 3), tiny_model_folder(tmp_path / "model"), []
    expected = lungevaty.predict(manifest, model, tmp_path / "one", device="cpu", precision="float32").table

    def score(self, prepared, score=Model.score):
        places.append(frozenset(os.sched_getaffinity(0)))
        return score(self, prepared)

    monkeypatch.setattr(Model, "score", score)
    monkeypatch.setattr(capacity, "CORES_PER_FORWARD_PASS", capacity.usable_cores() // 2)
    monkeypatch.setattr(capacity, "BYTES_PER_FORWARD_PASS", capacity.usable_memory_bytes() // 2)
    table = lungevaty.predict(manifest, model, tmp_path / "two", device="cpu", precision="float32").table
    np.testing.assert_allclose(table[SCORES], expected[SCORES], atol=1e-6)
    first, second = set(places)
    assert not first & second
    assert os.sched_getaffinity(0) == first | second


@pytest.mark.parametrize("compiler", ["sound", "wrong", "missing"])
def test_a_long_run_is_compiled_only_if_that_changes_no_score(compiler, tmp_path, monkeypatch, caplog):
    manifest, model, traced = write_chests(tmp_path, 2), tiny_model_folder(tmp_path / "model"), []
    options = {"device": "cpu", "precision": "float32"}
    expected = [lungevaty.load_model(model, **options).predict(tmp_path / f"scan-{n}.nii").scores for n in range(2)]

    def compile_block(block):
        if compiler == "missing":
            raise RuntimeError("no compiler")
        block.register_forward_hook(
            lambda _, __, output: traced.append(1) or (-output if compiler == "wrong" else output)
        )

    monkeypatch.setattr("lungevaty.layers.kernels.can_pack", lambda _: False)  # as on a GPU
    monkeypatch.setattr(torch.nn.Module, "compile", compile_block)
    monkeypatch.setattr("lungevaty.inference.scorer.SCANS_BEFORE_COMPILING", 1)
    monkeypatch.setattr("lungevaty.inference.scorer.COMPILED_ON", ["cpu"])
    np.testing.assert_allclose(
        lungevaty.predict(manifest, model, tmp_path / "out", **options).table[SCORES], expected, atol=1e-6
    )
    assert len(traced) == {"sound": 4, "wrong": 2, "missing": 0}[compiler]
    assert ("compiled" in caplog.text) == (compiler != "sound")
