"""The configs and the command that give the Export page's dataset, or train on it."""

import shlex

import streamlit as st

from ...experiments.curation.configs import dataset_config, training_config
from ...interventions.export.measured import measured_gain
from ...interventions.export.reading import is_trainable
from ...workbench.storage.run import Run
from ..views import reproduction
from ..views.dataset import Preview
from ..views.gate_text import typed
from . import parts


def show_training(preview: Preview) -> None:
    draft, gate, format = preview.draft, preview.given_gate, preview.format
    part = st.expander("Train on this", icon=":material/school:", key="train", on_change="rerun")
    with part:
        if not part.open:
            return
        changes = {
            "verify": draft.evidence is not None or None,
            "edits": any(preview.edits.values()) or None,
        }
        gain = measured_gain(format, {"gate": str(gate), **draft.selection, **changes})
        st.caption(f"{gain} The card shows how to use the download.")
        if is_trainable(format):
            command = shlex.join(["forkpoint", "run", "FILE", "--out", str(draft.run.folder)])
            st.caption(
                "This is the run's config with two more steps, which write this dataset and train "
                f"on it. Save it and run `{command}`. Finished work is reused."
            )
            config = reproduction.written_out(training_config(draft, gate, format))
            st.code(config, "yaml", wrap_lines=True)


def show_reproduction(preview: Preview) -> None:
    draft, gate, format = preview.draft, preview.given_gate, preview.format
    command = ["forkpoint", "export", str(draft.run.folder), "--out", "corrections.jsonl"]
    command += ["--step", draft.step_id] if draft.step_id else []
    # Given anew, a gate's function would be called again, and it may have been edited.
    if not any(leaf.function for leaf in gate.leaves):
        command += ["--gate", typed(gate)]
    python = [
        f"# From this run, with no model:\n#   {shlex.join([*command, '--format', format])}",
        "# From the config, saved as dataset.yaml:",
        '[file] = fp.run("dataset.yaml", "runs/again").steps[-1]["files"]',
    ]
    config = dataset_config(draft, gate, format)
    # The run as it would be with the choices in its config. A step of that id has the tables.
    is_same_step = config["steps"][-1]["export"]["id"] == draft.step_id
    as_chosen = Run(draft.run.folder, {**draft.run.record, "config": config})
    parts.show_reproduction(as_chosen, [draft.step.id] * is_same_step, python)
