"""Writing an edit or a forecast into a run."""

import re

from ...workbench.weights.derived import Derived
from ...workbench.weights.saving import is_saved, save_model
from ...workbench.workspace import Workspace


def save_in_run(workspace: Workspace, name: str, model: Derived) -> str:
    """Write the model as a checkpoint in float32, and return its place in the run."""
    store = workspace.store
    place = f"models/{store.step_id}/{re.sub(r'[^A-Za-z0-9_.+-]', '-', name)}"
    if not is_saved(model, store.folder / place, "float32"):
        tokenizer = workspace.pair.files.vocabulary.whole_tokenizer
        save_model(model, tokenizer, store.folder / place, "float32", overwrite=True)
        store.computed = True
    return place
