"""The network that fine-tuning starts from, and the file in which pretraining leaves its encoder."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

import torch

from lungevaty.core.errors import InputError, ModelError
from lungevaty.layers.hazard import INITIAL_HAZARD
from lungevaty.models.architecture import TrainableArchitecture
from lungevaty.models.card import ModelCard
from lungevaty.models.card_file import card_fields, card_from
from lungevaty.models.families import family_of
from lungevaty.models.folder import open_model
from lungevaty.models.lungevaty.architecture import PrimusArchitecture
from lungevaty.models.lungevaty.autoencoder import MaskedAutoencoder
from lungevaty.models.lungevaty.family import LUNGEVATY
from lungevaty.models.network import RiskNetwork
from lungevaty.models.recipe import BaseRecipe
from lungevaty.models.sources import outline_of
from lungevaty.models.stored import StoredModel, Weights, check_weights
from lungevaty.models.sybil.architecture import SybilArchitecture
from lungevaty.models.sybil.published import read_kinetics_encoder
from lungevaty.store.seen_patients import patients_seen_by
from lungevaty.training.checkpoint import read_tensors, under, write_tensors
from lungevaty.training.config import FinetuneConfig
from lungevaty.training.run_folder import AUTOENCODER
from lungevaty.training.stage import seeded_init


@dataclass(frozen=True)
class StartingPoint:
    network: RiskNetwork
    card: ModelCard  # its history so far
    digest: str  # of the weights that were loaded
    patients: set[str] = field(repr=False)  # who those were trained on, as far as is known


def save_autoencoder(path: Path, card: ModelCard, network: MaskedAutoencoder) -> None:
    write_tensors(path, network.state_dict(), {"card": card_fields(card)})


def starting_point(config: FinetuneConfig, recipe: BaseRecipe) -> StartingPoint:
    start, wanted = config.start, config.architecture
    source = start.encoder or start.model or start.kinetics
    weights: Weights = {}
    if start.encoder:
        source = start.encoder / AUTOENCODER if start.encoder.is_dir() else start.encoder
        card, weights = _read_encoder(source)
    elif start.model:
        card, weights = _read_member(start.model)
    elif start.kinetics:
        weights = read_kinetics_encoder(start.kinetics)
        width = len(weights["stem.convolution.weight"])
        card = ModelCard(SybilArchitecture(width), recipe, "Started from a Kinetics r3d_18")
    else:
        card = ModelCard(wanted or PrimusArchitecture(), recipe, "Started from random weights")
    if card.recipe != recipe:
        raise InputError(f"{source} was trained on {card.recipe}, and the cache holds {recipe}.")
    loaded = card.architecture
    if not isinstance(loaded, TrainableArchitecture):
        raise InputError(f"{source} is a model of the {family_of(loaded).name} family, which cannot be trained here.")
    # Weights can load despite another number of heads, say, and then compute something else.
    free = {"dropout", *(() if start.model else loaded.HEAD_FIELDS)}
    if wanted and any(value != vars(wanted).get(name) for name, value in vars(loaded).items() if name not in free):
        raise InputError(f"{source} is a {loaded}, which `network` contradicts. Leave `network` out.")
    card = dataclasses.replace(card, architecture=wanted or loaded, calibration=None)
    with seeded_init(config.seed):
        network = (wanted or loaded).build(recipe.input_shape)
    if source:
        part = network if start.model else network.encoder
        try:
            check_weights(weights, part.state_dict())
        except ModelError as error:
            raise ModelError(f"Cannot start from {source}: {error}.") from None
        part.load_state_dict(weights)
    if start.model and outline_of(start.model).published is LUNGEVATY.published:
        _revive_hazards(network)
    patients = set(patients_seen_by([source] if source else []).trained_on)
    return StartingPoint(network, card, StoredModel(card, (weights,)).model_hash, patients)


def _read_encoder(path: Path) -> tuple[ModelCard, Weights]:
    if not path.is_file():
        raise InputError(f"start.encoder: there is no {path}. `lungevaty pretrain` writes it when it has finished.")
    tensors, notes = read_tensors(path)
    if "card" not in notes:
        raise InputError(f"start.encoder: {path} is not the {AUTOENCODER} of a finished `lungevaty pretrain`.")
    return card_from(notes["card"]), under("encoder.", tensors)


def _read_member(path: Path) -> tuple[ModelCard, Weights]:
    model = open_model(path)
    if len(model.members) > 1:
        raise InputError(f"start.model: {path} is an ensemble of {len(model.members)}. Name one member.")
    return model.card, model.members[0]


@torch.no_grad()
def _revive_hazards(network: RiskNetwork) -> None:
    """The published model scores all years alike: its later hazards lie below the ReLU, out of any gradient's reach."""
    network.hazard.yearly.weight[1:] = 0
    network.hazard.yearly.bias[1:] = INITIAL_HAZARD
