import hashlib
import io
import shutil
import socket
from pathlib import Path

import pytest
import torch

import lungevaty
from lungevaty.core.downloads import DownloadError, RemoteFile
from lungevaty.models.folder import open_model
from lungevaty.models.sources import named_models
from lungevaty.segmentation.lungmask_weights import LUNGMASK_WEIGHTS
from lungevaty.tables.table import read_table
from tests.support.batches import write_chest
from tests.support.models import tiny_model_folder
from tests.support.published import lungevaty_state, write_sybil_release
from tests.support.unet import lung_finding_unet

ON_THE_HUB = "/jawbra/lungevaty/resolve/main/lungevaty_best.pt"


def saved(content):
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def published(host, monkeypatch, tmp_path):
    host.files[ON_THE_HUB] = saved({"model": lungevaty_state()})
    release = shutil.make_archive(tmp_path / "release", "zip", write_sybil_release(tmp_path / "members"))
    host.files["/sybil_checkpoints.zip"] = Path(release).read_bytes()
    for name in "vocab.json", "merges.txt":
        host.files[f"/FacebookAI/roberta-base/resolve/main/{name}"] = name.encode()
    unet = saved(lung_finding_unet(log2_width=2).state_dict())
    for file in LUNGMASK_WEIGHTS.values():
        host.files[f"/{file.name}"] = unet
        monkeypatch.setitem(vars(file), "sha256", hashlib.sha256(unet).hexdigest()[:8])
    monkeypatch.chdir(tmp_path)
    return host


def test_the_default_is_the_published_model_with_lungmask_fetched_once_and_without_telemetry(published, tmp_path):
    scan = write_chest(tmp_path / "ct.nii", 0)
    first, again = (lungevaty.load_model().predict(scan) for _ in range(2))
    assert (first.provenance.segmenter, first.scores) == ("lungmask", again.scores)
    assert "other_segmenter" not in first.warnings
    fetched = [path for method, path, _ in published.requests if method == "GET"]
    assert fetched == [ON_THE_HUB, "/unet_r231-d5d2fc3d.pth"]
    assert not any("torch" in agent or "agent/" in agent for *_, agent in published.requests)
    assert len(open_model("sybil").members) == 5


def test_without_lungmasks_weights_predict_stops_before_any_work_and_names_both_ways_on(published, run, tmp_path):
    del published.files["/unet_r231-d5d2fc3d.pth"]
    scan = write_chest(tmp_path / "ct.nii", 0)
    stopped = run("predict", scan, "--out", "out")
    assert stopped.status == 1
    assert "lungevaty models download" in stopped.err
    assert "--segmenter builtin" in stopped.err
    assert not Path("out/predictions.csv").exists()
    assert run("predict", scan, "--out", "out", "--segmenter", "builtin").status == 0
    assert "other_segmenter" in read_table(Path("out/predictions.csv")).text("warnings").iloc[0]


def test_a_copied_folder_serves_a_machine_without_a_network(published, run, tmp_path, monkeypatch):
    assert run("models").out.count("not here") == 8
    assert run("models", "download", "--to", "weights").status == 0
    shutil.rmtree(tmp_path / "caches")
    monkeypatch.setenv("LUNGEVATY_WEIGHTS", shutil.move("weights", "copied"))
    published.requests.clear()
    assert "not here" not in run("models").out
    assert lungevaty.load_model().predict(write_chest(tmp_path / "ct.nii", 0)).provenance.segmenter == "lungmask"
    assert published.requests == []
    Path("copied/unet_r231-d5d2fc3d.pth").write_bytes(b"cut short")
    with pytest.raises(DownloadError, match="is damaged"):
        LUNGMASK_WEIGHTS["lungmask"].fetch()


def test_a_gated_model_says_what_to_do_and_holds_up_no_other_file(published, run):
    del published.files[ON_THE_HUB]
    assert run("models", "download", "lungevaty", "sybil").status == 1
    assert sorted(file.name for file in Path("weights").iterdir()) == [
        "sybil_checkpoints.zip",
        "unet_r231-d5d2fc3d.pth",
    ]
    published.fault = "gated"
    message = run("predict", ".", "--out", "out").err
    assert all(step in message for step in ("https://huggingface.co/jawbra/lungevaty", "terms", "hf auth login"))


@pytest.mark.parametrize("fault", ["cut", "altered"])
@pytest.mark.parametrize("source", ["hub", "release"])
def test_a_download_that_is_cut_or_has_the_wrong_hash_is_never_kept(published, source, fault, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # the Hub's client waits between its tries
    file = named_models()["lungevaty"] if source == "hub" else LUNGMASK_WEIGHTS["lungmask"]
    published.fault = fault
    with pytest.raises(DownloadError, match="could not be downloaded"):
        file.fetch()
    assert file.local_path() is None
    published.fault = None
    assert file.fetch().read_bytes() in published.files.values()


def test_a_local_path_never_touches_the_network(published, caplog):
    for missing in "./lungevaty", Path("sybil"), "lungevaty.pt":
        with pytest.raises(lungevaty.ModelError, match="There is no model at"):
            open_model(missing)
    tiny_model_folder(Path("sybil"))
    assert open_model("sybil").card.trained_on == "nothing"
    assert "Using the local model" in caplog.text
    assert published.requests == []
    Path("lungevaty").mkdir()  # a checkout, say, which is no model
    assert open_model("lungevaty").card.architecture.published_rotary


def test_a_host_that_is_down_is_named(host):
    with pytest.raises(DownloadError, match=rf"{host.url}/absent .*404.*LUNGEVATY_WEIGHTS"):
        RemoteFile("absent", url=f"{host.url}/absent").fetch()


def test_a_host_that_cannot_be_reached_gives_the_cause_whole(host):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/JoHof/lungmask/releases/download/v0.0/unet.pth"
        with pytest.raises(DownloadError, match=r"unet\.pth \(Connection refused\)\. Run `lungevaty models"):
            RemoteFile("unet.pth", url=url).fetch()


def test_segment_and_predict_default_to_the_same_segmenter(published, run, tmp_path):
    scan = write_chest(tmp_path / "ct.nii", 0)
    used_by_predict = lungevaty.load_model().predict(scan).provenance.segmenter
    assert f"with {used_by_predict}." in run("segment", scan, "--out", "mask.nii").err
