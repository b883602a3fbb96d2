"""A site's MLPs as messages for its devices."""

import hashlib
import logging
from dataclasses import replace

from glaucofed_clients.checks.values import Reliability
from glaucofed_clients.edge.updates import Update, pack
from glaucofed_clients.edge.vetting import Rules
from glaucofed_clients.site import Site
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError

log = logging.getLogger(__name__)

NOTE = "device_models"  # in the store's notes: {task: [version, a hash of the message without it]}


class Publisher:
    """Serves one connection. A broker may have lost its retained messages, so it starts by giving all of them."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._sent: dict[str, object] = {}  # task: what its message was made from

    def changes(self) -> dict[str, bytes]:
        """By task, the messages that differ from those given before. It is cheap where there are none."""
        site, messages = self._site, {}
        on_shelf, versions, known = site.models.tasks(), published(site), site.store.biomarkers()
        for task in sorted({*on_shelf, *versions}):
            source = (site.models.folder / task).resolve(), task in on_shelf, known
            if self._sent.get(task) == source:
                continue
            try:
                update = self._update(task, known) if task in on_shelf else Update(0, None)
                if update.model or task in versions:
                    messages[task] = pack(self._numbered(task, update))
            except (InputError, OSError) as error:
                log.error("model '%s' is not sent to devices: %s", task, error)
            self._sent[task] = source
        return messages

    def _update(self, task: str, known: dict[str, Biomarker]) -> Update:
        model = self._site.models.load(task)
        if model.card.task.model != "mlp":
            return Update(0, None)
        bare = {
            name: Biomarker(unit=biomarker.unit, category=biomarker.category, low=biomarker.low, high=biomarker.high)
            for name, biomarker in known.items()
        }
        return Update(0, model, Rules(biomarkers=bare, reliability=self._site.section("reliability", Reliability)))

    def _numbered(self, task: str, update: Update) -> Update:
        """Any change takes the next version, a return to an earlier model too, since devices ignore older ones."""
        store, digest = self._site.store, hashlib.sha256(pack(update)).hexdigest()
        with store.transaction():
            note = store.note(NOTE) or {}
            version, last = note.get(task, (0, None))
            if digest != last:
                version += 1
                store.set_note(NOTE, note | {task: [version, digest]})
                log.info("model '%s' goes to devices as version %d", task, version)
        return replace(update, version=version, origin=store.identities.digest(NOTE.encode()).hex())


def published(site: Site) -> dict[str, int]:
    """The version of each task's model that devices are offered."""
    return {task: version for task, (version, _) in (site.store.note(NOTE) or {}).items()}
