"""The final step at a site: choose a preference, adapt, score every arm, and keep the model."""

from dataclasses import replace

import numpy as np

from glaucofed_clients.nodes.flow import flow
from glaucofed_clients.nodes.heldout import keep_scores
from glaucofed_clients.nodes.tabular.adaptation import baseline
from glaucofed_clients.nodes.tabular.alone import train_alone, with_adaptation
from glaucofed_clients.nodes.tabular.arms import Arm, adapted_arm, one_split, own_thresholds, score_arms, scored
from glaucofed_clients.nodes.tabular.descent import Trainer
from glaucofed_clients.nodes.tabular.trial import Trial, own_trial
from glaucofed_clients.site import Site
from glaucofed_common import stack
from glaucofed_common.errors import Refusal
from glaucofed_common.messages import Array, Arrays, Instruction
from glaucofed_common.modelfolder import Model
from glaucofed_common.preferences import Preference
from glaucofed_common.results import Figure, Results
from glaucofed_common.scoring import sigmoid


def finish(site: Site, trainer: Trainer, instruction: Instruction) -> Results:
    task, study, setup, weights = trainer.task, trainer.study, trainer.setup, instruction.arrays
    layout, promoted = setup.layout, weights[stack.PROMOTED]
    cuts = setup.thresholds(task)
    results = flow(study.table.exams, scored(study, layout))

    chosen = promoted
    if len(layout.variants) > 1:
        trial = _judge_here(site, trainer.on_sample(), instruction)
        chosen = promoted if instruction.privacy else trial.choice(promoted)  # a private site trained that one only
        results |= _preference_figures(trial, chosen[-1])
    shared = trainer.logits(weights, promoted)
    logits = shared if (chosen == promoted).all() else trainer.logits(weights, chosen)
    if not np.isfinite(logits).all():
        raise Refusal("the model gives no finite risk at this site, so it was not kept")
    federated, adaptation = adapted_arm(task, study, logits, cuts, _factors(trainer, chosen))

    arms = {"federated": federated, "global": Arm(shared, cuts), **_local_arms(trainer, instruction.seed)}
    if len(layout.variants) > 1 and not instruction.privacy:
        arms["plain"], _ = adapted_arm(task, study, trainer.logits(weights, 0 * promoted), cuts)
    if site.name in layout.left_out and not instruction.privacy:
        member = np.full(layout.members, layout.folds * layout.repeats + layout.left_out.index(site.name))
        arms["unseen"] = Arm(shared[member], cuts[member])
    results |= score_arms(study, layout, arms)

    first = -1 if one_split(study, layout) else 0
    risks = np.where(study.table.assessable, sigmoid(federated.logits[first]), np.nan)
    keep_scores(site, task.name, study.table.exams, risks, study.test[first])
    site.models.publish(_model(site, trainer, instruction, int(chosen[-1]), adaptation, federated.thresholds[-1]))
    return results


def _judge_here(site: Site, trainer: Trainer, instruction: Instruction) -> Trial:
    """At a site that did not train the candidates, all training patients can judge them."""
    study = trainer.study
    apart = site.name in instruction.task.holdout or instruction.privacy is not None
    trained = (study.holders[1] >= study.least).any(axis=1, keepdims=True) & (not apart)
    tried = {name: instruction.arrays[stack.TRIED + name] for name in trainer.parameters}
    return own_trial(trainer, tried, np.where(trained, study.validation, study.training))


def _preference_figures(trial: Trial, kept: int) -> Results:
    """The published member's fall in validation loss under each candidate, and which one this site uses."""
    patients = trial.trainer.study.table.patients(trial.rows[-1])
    gains, variances = trial.gain(-1, 0)
    figures: Results = {}
    for variant, forms in enumerate(trial.trainer.setup.layout.variants):
        if forms and patients:
            gain, margin, path = gains[variant], 1.96 * variances[variant] ** 0.5, f"preferences/{' + '.join(forms)}"
            figures[f"{path}/gain"] = Figure(value=gain, low=gain - margin, high=gain + margin, patients=patients)
            figures[f"{path}/kept"] = Figure(value=variant == kept, patients=patients)
    return figures


def _factors(trainer: Trainer, variants: Array) -> Array:
    """(members, names): the weight preference, with 1 for the site's own biomarkers."""
    setup, factors = trainer.setup, np.ones((len(variants), len(trainer.study.table.names)))
    weighted = np.array([stack.WEIGHT in forms for forms in setup.layout.variants])[variants]
    factors[weighted, : len(setup.layout.inputs)] = setup.factors[weighted]
    return factors


def _local_arms(trainer: Trainer, seed: int) -> dict[str, Arm]:
    """What this site could do by itself, with every biomarker that it has."""
    task, study = trainer.task, trainer.study
    cuts = own_thresholds(task, study)
    regression = np.array([baseline(study, member) for member in study.members])
    logits = regression
    if np.isfinite(regression).any():
        own = study.held()
        layout = trainer.setup.layout.model_copy(update={"inputs": own.table.names})
        lone, weights = train_alone(task, own, layout, seed)
        logits = lone.logits(weights, np.zeros(len(cuts), int))
    alone, _ = adapted_arm(task, study, logits, cuts)
    return {
        "alone": replace(alone, logits=np.where(np.isnan(regression), np.nan, alone.logits)),
        "baseline": Arm(regression, cuts),
    }


def _model(
    site: Site, trainer: Trainer, instruction: Instruction, variant: int, adaptation: Arrays, threshold: float
) -> Model:
    study, setup = trainer.study, trainer.setup
    reads = np.array(instruction.values["reads"][variant]) & study.allowed[-1, 0, : len(setup.layout.inputs)]
    weights = {name: instruction.arrays[name] for name in trainer.parameters}
    model = setup.model(trainer.task, weights, variant, reads, instruction.synthetic)
    model = with_adaptation(model, study.table.names, adaptation)
    changes = {
        "threshold": float(threshold),
        "preference": _versioned(site, trainer.task.name, model.card.preference),
        "details": model.card.details | instruction.values["details"],
    }
    return Model(model.card.model_copy(update=changes), model.weights)


def _versioned(site: Site, task: str, preference: Preference) -> Preference:
    """The version rises whenever this site's preference changes, also when one is withdrawn."""
    before = site.models.load(task).card.preference if task in site.models.tasks() else Preference()
    same = preference.model_copy(update={"version": before.version})
    return same if same == before else preference.model_copy(update={"version": before.version + 1})
