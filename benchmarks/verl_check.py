"""The demo's verl export, through verl's own dataset class and reward manager.

verl runs in an environment that has no forkpoint, and gets the launch options of the export's card.
Its prompts must have the ids that forkpoint sampled from, and its rewards must be forkpoint's.
"""

import argparse
import json
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import forkpoint as fp
from forkpoint.experiments.recipes import recipe_path

_IN_VERL = Path(__file__).with_name("verl_side.py")
# These need the algebra's process, which verl's threads then share.
_FORMULAS = (r"\boxed{{\sqrt{{{0}^2}}}}", r"\boxed{{\sqrt{{{0}^2 + 1}}}}")


def check(python: Path, folder: Path, problems: int) -> bool:
    changes = {"problems.limit": problems, "pair.rl": None, "sampling.samples": 8}
    run = fp.run(recipe_path("demo"), folder, changes | {"steps": [{"export": {"format": "verl"}}]})
    card = (folder / "exports/export.verl.parquet.md").read_text(encoding="utf-8")
    launch = shlex.split(re.findall(r"```sh\n(.*?)```", card, re.S)[0].replace("\\\n", ""))
    chosen = run.table("problems").set_index("problem_id")
    chosen = chosen.loc[run.table("corrections").problem_id.unique()]
    rollouts = run.table("rollouts").query("problem_id in @chosen.index").reset_index(drop=True)
    responses = [
        {"problem_id": row["problem_id"], "token_ids": row["token_ids"].tolist()}
        for row in rollouts.to_dict("records")
    ]
    responses += [
        {"problem_id": name, "text": formula.format(answer)}
        for name, answer in chosen.answer.items()
        for formula in _FORMULAS
    ]
    request, reply = folder / "request.json", folder / "reply.json"
    request.write_text(json.dumps({"launch": launch, "responses": responses}))
    # -I: neither PYTHONPATH nor the script's folder can bring forkpoint in.
    subprocess.run([python, "-I", _IN_VERL, request, reply], cwd=folder / "exports", check=True)
    verl = json.loads(reply.read_text())

    prompts = {row["problem_id"]: row["prompt_ids"].tolist() for row in rollouts.to_dict("records")}
    rollouts["verl"], of_formulas = (
        verl["rewards"][: len(rollouts)],
        verl["rewards"][len(rollouts) :],
    )
    agrees, is_cut = rollouts.verl == rollouts.reward, rollouts.finish == "length"
    same_prompts = sum(verl["prompts"].get(name) == ids for name, ids in prompts.items())
    print(f"verl {verl['version']}, on transformers {verl['transformers']}, without forkpoint")
    print(f"Prompts with the ids that forkpoint sampled from: {same_prompts} of {len(prompts)}")
    print(f"Finished responses with forkpoint's reward: {agrees[~is_cut].sum()} of {sum(~is_cut)}")
    print(f"Of those, rewarded: {rollouts.verl[~is_cut].sum():.0f}")
    print(f"Responses that were cut off, likewise: {agrees[is_cut].sum()} of {sum(is_cut)}")
    formulas_agree = of_formulas == [1, 0] * len(chosen)
    print(f"All {len(of_formulas)} planted formulas have their known reward: {formulas_agree}")
    return verl["prompts"] == prompts and bool(agrees[~is_cut].all()) and formulas_agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verl", type=Path, required=True, help="a Python that has verl")
    parser.add_argument("--problems", type=int, default=32)
    parser.add_argument("--out", type=Path, help="a folder that keeps the run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.out or Path(scratch)).resolve()
        if not check(options.verl.absolute(), folder, options.problems):
            raise SystemExit("verl and forkpoint disagree.")


if __name__ == "__main__":
    main()
