"""The site's one exit: what its policy lets a request ask, and what it lets an answer hold."""

from dataclasses import dataclass

import numpy as np

from glaucofed_clients.records import IMAGES
from glaucofed_clients.site import Site
from glaucofed_common import fixedpoint
from glaucofed_common.errors import Refusal
from glaucofed_common.messages import Array, Holdings, Instruction, Update
from glaucofed_common.policy import Policy, Privacy
from glaucofed_common.results import Curve, Figure, Results
from glaucofed_common.runfile import Task

ROLES = ("patient", "eye", "label", "sex", "device", *IMAGES)
WEAKEST = Privacy(epsilon=10)  # that a run can ask for, so that no server passes off next to no noise as privacy
PRIVATE = Figure(value=None, patients=None, reason="withheld under differential privacy")


@dataclass(frozen=True)
class Release:
    """What may leave of an update."""

    words: dict[str, Array]
    results: Results
    withheld: list[str]  # the sums and results of which all or part stays at the site


def admit(policy: Policy, task: Task, asked: Privacy | None, round_number: int = 0) -> Privacy | None:
    """Refuse what the policy forbids. Returns the stricter of the privacy asked for and the policy's."""
    for key, name, allowed in ("tasks", task.name, policy.tasks), ("models", task.model, policy.models):
        if allowed is not None and name not in allowed:
            raise Refusal(f"this site's policy does not list '{name}' under `{key}`")
    if max(task.rounds, round_number) > policy.max_rounds:
        raise Refusal(f"this site's policy allows at most {policy.max_rounds} rounds (`max_rounds`)")
    if asked is None:
        return policy.privacy
    own = policy.privacy or WEAKEST
    return Privacy(epsilon=min(asked.epsilon, own.epsilon), delta=min(asked.delta, own.delta))


def describe(site: Site, signing_key: str, private: bool) -> Holdings:
    """Which columns have enough patients counts as public under differential privacy. Counts and findings do not."""
    exams, least = site.exams(), site.policy.min_patients
    known = {name: biomarker for name, biomarker in site.store.biomarkers().items() if name in exams}
    holders = exams[list(known)].notna().groupby(exams["draw"]).any().sum()
    patients = exams["draw"].nunique()
    told = patients >= least and not private
    findings = {(f.kind, f.field if f.field in (*known, *ROLES) else "other") for f in site.store.findings()}
    return Holdings(
        site=site.name,
        kinds=(*(["table"] if holders.any() else []), *(kind for kind in IMAGES if exams[kind].notna().any())),
        biomarkers={name: biomarker for name, biomarker in known.items() if holders[name] >= least},
        patients=patients if told else None,
        findings=tuple(sorted(findings)) if told else (),
        signing_key=signing_key,
        synthetic=bool(site.store.note("synthetic")),
    )


def release(policy: Policy, instruction: Instruction, update: Update) -> Release:
    private = instruction.privacy is not None
    terms, withheld = {}, []
    for name in update.sums.keys() & instruction.sums.keys():
        term = update.sums[name]
        allowed = np.asarray((np.asarray(term.patients) >= policy.min_patients) & (term.noised or not private))
        terms[name] = np.asarray(term.values) if allowed.all() else np.where(allowed, term.values, 0)
        if not allowed.all():
            withheld.append(name)
    try:
        words = fixedpoint.encode(terms, instruction.sums)
    except fixedpoint.OutOfRange as error:
        raise Refusal(f"this site's own check failed: {error}") from None

    if private:  # even which figures exist depends on the patients
        nulls: Results = {f"{arm}/auc": PRIVATE for arm in ("federated", "alone", "baseline") if instruction.final}
        return Release(words, nulls, sorted([*withheld, *update.results]))

    results: Results = {}
    reason = f"withheld: fewer than {policy.min_patients} patients"
    for path, result in update.results.items():
        # Rounded down, since the difference of two exact counts could tell of a small group.
        if patients := (result.patients or 0) // policy.min_patients * policy.min_patients:
            results[path] = result.model_copy(update={"patients": patients})
            continue
        withheld.append(path)
        if path.startswith(("subgroups/", "cohort/")):
            continue  # here the path itself tells of those few patients
        if isinstance(result, Figure):
            results[path] = Figure(value=None, patients=None, reason=reason)
        else:
            results[path] = Curve(x=(), y=(), patients=None, reason=reason)
    return Release(words, results, sorted(withheld))
