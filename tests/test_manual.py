"""The manual's examples and every recipe, run on a tiny pair; and the promises of a release."""

import copy
import re
import runpy
import shlex
from pathlib import Path

import pytest
import tiny
import yaml

import forkpoint as fp
from forkpoint.app import server
from forkpoint.experiments import config_file
from forkpoint.experiments.recipes import recipe_names, recipe_text

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(page):
    lines = "".join(blocks(PAGES[page], "sh")).replace("\\\n", "").replace("&&", "\n").splitlines()
    return [words[1:] for line in lines if (words := shlex.split(line, True))[:1] == ["forkpoint"]]


@pytest.fixture(scope="module")
def qwen(tiny_pair, tmp_path_factory):
    """Every public pair is a Qwen2."""
    models, folder = tiny_pair("qwen2"), tmp_path_factory.mktemp("qwen")
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
    rows = [{"problem": question, "answer": "7", "level": 1} for question in tiny.QUESTIONS[2:5:2]]
    tiny.write_lines(folder / "problems.jsonl", rows)
    tiny.write_lines(folder / "responses.jsonl", [row | {"response": "It is 7."} for row in rows])
    tiny.write_lines(folder / "base.jsonl", [row | {"response": "It is 8."} for row in rows])
    for role in ("base", "rl"):
        tiny.save(getattr(models, role), folder / role, tokenizer)
    for step in (15, 30):
        tiny.save(tiny.nudged(models.base, step / 1000), folder / f"step-{step}", tokenizer)
    (folder / "lengths.py").write_text(blocks(PAGES["adding-an-analysis.md"], "python")[0])
    (folder / "my_reward.py").write_text(blocks(PAGES["rewards.md"], "python")[0])
    (folder / "answers.jsonl").write_text(blocks(PAGES["grading.md"], "json")[0])
    return folder


@pytest.fixture
def shrunk(qwen, monkeypatch):
    """Any config is checked as it stands, and then gets the tiny pair and a few short responses."""
    parse = config_file.parse_experiment

    def shrink(raw, folder):
        parse(copy.deepcopy(raw), folder)
        small = {role: str(qwen / role) for role in ("base", "rl")}
        raw["pair"] |= small | ({"checkpoints": "step-*"} if "checkpoints" in raw["pair"] else {})
        raw["models"] = {n: m if "edit" in m else "base" for n, m in raw.get("models", {}).items()}
        raw["executor"], sampling = "local", raw.setdefault("sampling", {})
        sampling |= {"samples": min(2, sampling.get("samples", 2)), "max_new_tokens": 3}
        if "demo/tasks/" in str(raw.get("problems")):
            raw["problems"]["limit"] = 2
        elif "demo/tasks/" in str(raw.get("rollouts")):
            raw["rollouts"]["limit"] = 6
        else:
            raw["problems"] = "problems.jsonl"
        if "for_each" in raw:
            raw["models"] = dict(zip(raw["models"], ("rl", "step-15"), strict=False))
            raw["problems"] = {"sums": "problems.jsonl"}
        # The tests of training run those steps, on problems that can teach something.
        raw["steps"] = [s for s in raw["steps"] if not {"train", "compare"} & {*s}] or [
            {"sample": {}}
        ]
        for options in (options for step in raw["steps"] for options in step.values()):
            for of_the_real_pair in ("problems", "at", "layers"):
                options.pop(of_the_real_pair, None)
        return parse(raw, qwen)

    monkeypatch.setattr(config_file, "parse_experiment", shrink)
    monkeypatch.setattr(server, "serve", lambda folder, port: folder.iterdir())
    monkeypatch.chdir(qwen)


@pytest.mark.parametrize(
    "name", [name for name in recipe_names() if "train:" not in recipe_text(name)]
)
def test_every_recipe_runs_with_its_own_prompt_and_sampling(shrunk, qwen, name):
    config = yaml.safe_load(recipe_text(name))
    run = fp.run(
        config, qwen / "runs" / {"demo": "first", "memorisation": "memory"}.get(name, name)
    )
    assert all(step["state"] == "done" and step["findings"] for step in run.steps)
    prompt = fp.Prompt.model_validate(config.get("prompt", {})).template
    responses = run.table("trials" if name == "memorisation" else "rollouts")
    asked = tiny.tokenizer().decode(responses.prompt_ids[0])
    is_bundled = name in ("choices", "graded", "tools")
    question = run.table("problems").question[0] if is_bundled else tiny.QUESTIONS[2]
    assert prompt.replace("{question}", question) in asked
    assert ("fork_continuations" in run.tables) == ("forks" in str(config["steps"]))


def test_every_command_in_the_manual_works(shrunk, command):
    pages = sorted(PAGES.keys() - {"tutorial.md"})  # The tutorial has a test of its own.
    every = [(page, words) for page in pages for words in commands(page)]
    assert len(every) > 25
    for page, words in every:
        if words[0] in ("report", "edit"):
            words.append("--force")
        names = {"BASE": "base", "RL": "rl"}
        result = command(*(names.get(word, word) for word in words))
        assert result.status == 0, (page, words, result.err)


def test_the_tutorial_works_from_start_to_end(shrunk, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init, first_run, *later_commands = commands("tutorial.md")
    [fork_step] = [text for text in blocks(PAGES["tutorial.md"], "text") if "- forks:" in text]
    assert command(*init).status == 0

    # A tiny model is never right, and an export needs both outcomes.
    config, reward = tmp_path / "experiment.yaml", tmp_path / "reward.py"
    reward.write_text("def even(text, answer):\n    return len(text) % 2 == 0\n")
    config.write_text(f"grading: {{reward: '{reward}:even'}}\n{config.read_text()}")
    assert command(*first_run).status == 0

    config.write_text(config.read_text() + fork_step)
    for words in later_commands:
        result = command(*words)
        assert result.status == 0, (words, result.err)
    assert "fork_continuations" in fp.Run.open("runs/first").tables
    assert "labels" in (tmp_path / "corrections.jsonl").read_text()


@pytest.mark.parametrize("page", ["grading.md", "own-files.md"])
def test_an_example_file_prints_what_the_manual_shows(command, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    calls = [words for words in commands(page) if words[0] in ("grade", "read")]
    files, outputs = blocks(PAGES[page], "json"), blocks(PAGES[page], "text")
    for (name, file), rows, output in zip(calls, files, outputs, strict=True):
        (tmp_path / file).write_text(rows)
        result = command(name, file)
        assert result.out + result.err == output


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(PAGES[page], "yaml")])
def test_every_config_in_the_manual_runs(shrunk, tmp_path, page):
    for block in blocks(PAGES[page], "yaml"):
        config, shown = yaml.safe_load(recipe_text("demo")), yaml.safe_load(block)
        config |= {"steps": ["sample"]} | shown | {"pair": config["pair"] | shown.get("pair", {})}
        assert all(step["state"] == "done" for step in fp.run(config, tmp_path).steps)


def test_the_python_examples_run(qwen, finished, tmp_path, monkeypatch):
    pages = "runs.md", "python.md", "app.md"
    example, names = "".join(code for page in pages for code in blocks(PAGES[page], "python")), {}
    for real, small in {
        "runs/first": finished.folder,
        "rl/33/1": "rl/3/1",
        "HuggingFaceTB/SmolLM2-135M": qwen / "base",
        "experiments/demo/adapter": qwen / "rl",
        "experiments/demo/test.jsonl": ROOT / "experiments/demo/test.jsonl",
        "max_new_tokens=48)": "max_new_tokens=6), fp.Grading(reward='reward.py:even')",
    }.items():
        example = example.replace(real, str(small))
    (tmp_path / "reward.py").write_text((finished.folder.parent / "reward.py").read_text())
    monkeypatch.chdir(tmp_path)
    exec(example, names)
    assert len(names["effects"]) == len(names["paths"]) == 15
    assert "decision_positions" in (tmp_path / "corrections.json").read_text()


def test_the_reference_is_the_schemas():
    made = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert made == PAGES["reference.md"], "Run `make reference`."


@pytest.mark.parametrize("page", PAGES)
def test_every_link_in_the_manual_leads_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = folder / (name or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings}
