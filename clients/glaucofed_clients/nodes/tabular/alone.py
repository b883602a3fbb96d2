"""Training without a federation: the `alone` and `pooled` arms, and a model from one table."""

from collections.abc import Sequence

import numpy as np
from pandas import DataFrame

from glaucofed_clients.nodes.tabular.adaptation import adapt
from glaucofed_clients.nodes.tabular.descent import Trainer, one_thread
from glaucofed_clients.nodes.tabular.statistics import own_setup
from glaucofed_clients.nodes.tabular.study import Study, with_tests
from glaucofed_clients.nodes.tabular.table import read_table
from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.modelfolder import Model
from glaucofed_common.models.network import check_forward, initial_weights, parameters_of
from glaucofed_common.scoring import EFFECTS, MEAN, SD
from glaucofed_common.settings.biomarkers import BiomarkerTask
from glaucofed_common.stack import Layout


def train_alone(task: BiomarkerTask, study: Study, layout: Layout, seed: int) -> tuple[Trainer, Arrays]:
    """The plain variant, with the same rounds and steps as in a federation."""
    trainer = Trainer(task, study, own_setup(study, layout.model_copy(update={"variants": ((),)})))
    held = study.holders[0, :, : len(layout.inputs)] > 0
    weights = initial_weights(parameters_of(trainer.network, seed), held)
    for number in range(1, task.rounds + 1):
        weights, _ = trainer.round(weights, study.training, number, np.random.default_rng([seed, number]))
    return trainer, weights


def with_adaptation(model: Model, names: Sequence[str], tensors: Arrays) -> Model:
    """A site's model. `tensors` come from `adapt`, and run over `names`."""
    if not tensors:
        return model
    read: Array = np.array([name in model.card.scaling for name in names]) | (tensors[EFFECTS] != 0)
    card = model.card.model_copy(update={"biomarkers": tuple(np.array(names)[read].tolist())})
    return Model(card, {**model.weights, **tensors, **{name: tensors[name][read] for name in (MEAN, SD, EFFECTS)}})


def fit_model(task: BiomarkerTask, exams: DataFrame, inputs: Sequence[str], seed: int = 0) -> Model:
    """Train on all labelled rows. `exams` has `label`, `draw` and the inputs; for visits also `series` and `day`."""
    table = read_table(exams, inputs)
    if not table.has_both_classes(table.labelled):
        raise InputError("training needs examinations with and without glaucoma")
    with one_thread():
        study = with_tests(table, np.zeros((1, len(exams)), bool))
        trainer, weights = train_alone(task, study, Layout(inputs=table.names, folds=0, repeats=0), seed)
        model = trainer.setup.model(task, weights, 0, study.holders[0, 0] > 0, synthetic=False)
        check_forward(model)
        logits = trainer.logits(weights, np.zeros(1, int))[0]
        return with_adaptation(model, inputs, adapt(study, 0, logits, np.ones(len(inputs))) if task.adapt else {})
