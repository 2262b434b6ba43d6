"""What the formats sft and dpo gain on the demo's clean problems, by their cards' own lines.

Run it again to resume. It exports with the recipe `export`, runs each card's code in a process of
its own, and compares the adapters with the base and with GRPO's.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
import yaml

import forkpoint as fp
from forkpoint.experiments.recipes import recipe_path

_RECIPE = recipe_path("export")
# DPO reads two texts for each row with two models, so a CPU gets fewer of its problems.
_CHANGES = {"sft": {}, "dpo": {"max_problems": 80}}
# Neither changes what is learnt.
_ON_CPU = "use_cpu=True, gradient_checkpointing=False"


def train_by_card(card: Path, folder: Path) -> Path:
    """Returns the adapter, which the card's code saves in the folder where it runs."""
    adapter = folder / "corrected"
    if not (adapter / "adapter_model.safetensors").exists():
        code = re.findall(r"```python\n(.*?)```", card.read_text(encoding="utf-8"), re.S)[0]
        if not torch.cuda.is_available():
            code = code.replace('"corrected", ', f'"corrected", {_ON_CPU}, ')
        folder.mkdir(parents=True, exist_ok=True)
        (folder / card.stem).write_bytes(card.with_suffix("").read_bytes())
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
        print(f"Trained on {card.stem} in {time.perf_counter() - started:.0f} s", flush=True)
    return adapter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/exports-in-trl"))
    parser.add_argument("--formats", nargs="+", choices=_CHANGES, default=list(_CHANGES))
    parser.add_argument("--split", choices=("test", "validation"), default="test")
    parser.add_argument("--samples", type=int, default=16)
    options = parser.parse_args()
    out, recipe = options.out.resolve(), yaml.safe_load(_RECIPE.read_text(encoding="utf-8"))
    exports = {
        step["export"].get("id"): step["export"] for step in recipe["steps"] if "export" in step
    }
    steps: list[Any] = [{"export": exports[name] | _CHANGES[name]} for name in options.formats]
    fp.run(_RECIPE, out / "run", {"pair.dtype": "bfloat16", "steps": steps})
    models = {
        name: str(train_by_card(out / f"run/exports/{name}.{name}.jsonl.md", out / name))
        for name in options.formats
    }
    problems = _RECIPE.parents[1] / f"demo/clean_{options.split}.jsonl"
    compare = {"problems": str(problems), "sampling": {"samples": options.samples}}
    changes = {"pair.dtype": "bfloat16", "models": models, "steps": [*steps, {"compare": compare}]}
    print(*fp.run(_RECIPE, out / "run", changes).record["steps"][-1]["findings"], sep="\n")


if __name__ == "__main__":
    main()
