"""A tiny model, for benchmarks of everything around the network."""

from pathlib import Path

from lungevaty.core.recipe import Recipe
from lungevaty.networks.architecture import PRESETS
from lungevaty.networks.build import build_network
from lungevaty.store.model_card import ModelCard
from lungevaty.store.model_folder import save_model
from lungevaty.store.stored_model import StoredModel


def save_untrained_model(folder: Path, recipe: Recipe) -> Path:
    weights = build_network(PRESETS["tiny"], recipe.input_shape).state_dict()
    save_model(folder, StoredModel(ModelCard(PRESETS["tiny"], recipe, trained_on="nothing"), (weights,)))
    return folder
