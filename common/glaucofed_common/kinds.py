"""The models that a run file can name, and where the parts of each one live.

Parts are named, not imported: the server loads only plans, a site only nodes, and neither loads what a run leaves out.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Kind:
    nodes: tuple[str, ...]  # the values of `node` that go with this model
    needs: tuple[str, ...]  # a site takes part if it holds any of these: table, photo, angiogram
    settings: str  # a subclass of `Task`
    plan: str  # (task, consortium) -> Plan
    node: str  # (site) -> Node
    predict: str | None  # (model, exams, cache folder or None) -> a frame with `risk` and `note`


MLP = Kind(
    ("tabular", "vessel"),
    ("table",),
    "glaucofed_common.settings.mlp:MlpTask",
    "glaucofed_server.plans.biomarkers:plan",
    "glaucofed_clients.nodes.tabular.node:TabularNode",
    "glaucofed_clients.nodes.tabular.predict:predict",
)

STUDY = Kind(
    ("tabular",),
    ("table",),
    "glaucofed_common.settings.compare:CompareTask",
    "glaucofed_server.plans.compare:plan",
    "glaucofed_clients.nodes.compare.node:CompareNode",
    None,
)

KINDS = {
    "mlp": MLP,
    "tri_lstm": replace(
        MLP,
        settings="glaucofed_common.settings.tri_lstm:TriLstmTask",
        plan="glaucofed_server.plans.relations:plan",
        node="glaucofed_clients.nodes.relations.node:RelationsNode",
    ),
    "compare": STUDY,
    "compare_sequences": replace(STUDY, settings="glaucofed_common.settings.compare:SequencesTask"),
    "cnn_lstm": Kind(
        ("imaging",),
        ("photo",),
        "glaucofed_common.settings.cnn_lstm:CnnLstmTask",
        "glaucofed_server.plans.photos:plan",
        "glaucofed_clients.nodes.imaging.node:ImagingNode",
        "glaucofed_clients.nodes.imaging.predict:predict",
    ),
    "unet": Kind(
        ("vessel",),
        ("photo", "angiogram"),
        "glaucofed_common.settings.unet:UnetTask",
        "glaucofed_server.plans.vessels:plan",
        "glaucofed_clients.nodes.vessel.node:VesselNode",
        None,
    ),
    "fusion": Kind(
        ("fusion",),
        ("table", "photo", "angiogram"),
        "glaucofed_common.models.fusion:FusionTask",
        "glaucofed_server.plans.fusion:plan",
        "glaucofed_clients.nodes.fusion:FusionNode",
        "glaucofed_clients.nodes.fusion:predict",
    ),
}
