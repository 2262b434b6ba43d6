import os
import re
import shutil

import pytest
import tiny
from in_chromium import PATIENCE, settle

import forkpoint as fp
from benchmarks import serving
from forkpoint.app.jobs import launcher, worker
from forkpoint.workbench.storage.shards import load_shard, write_shard

HOSTILE = [
    b"</script><script>window.hacked=1</script>",
    b"<img src=x onerror='window.hacked=1'>",
    b" **bold** _a_ `b` [c](d) :smile: -> &amp;",
    b" $x^2$ and $y$",
    b"\n\n    # heading\n",
    "八".encode()[:1],
    "八".encode()[1:] + "个".encode(),
    b"=1+1",
]


def copied(run, folder):
    return fp.Run.open(shutil.copytree(run.folder, folder))


@pytest.fixture(scope="session")
def rich(llama, write_config, tmp_path_factory):
    """The main job, and a step for every page. At this length, a failure can be fixed."""
    folder = tmp_path_factory.mktemp("rich")
    steps = [
        "profile",
        "cross_sample",
        {"cross_sample": {"id": "back", "direction": "reverse", "gates": {"js": ["p50", "p80"]}}},
        {"patch": {"decisions": 2}},
        "export",
        {"export": {"id": "by_js", "gate": {"js": "p60"}}},
        {"minimal_fix": {"confirm": 2}},
        {"forks": {"decisions": 1, "samples": 2}},
        {"lens": {"decisions": 2}},
        {"circuit": {"decisions": 4, "size": 3}},
        {"memorisation": {"analyses": ["perplexity"]}},
        "weights",
        {"weight_edits": {"edits": {"rank": [1, 2]}, "accuracy": False}},
        {"trajectory": {"accuracy": False}},
        {"forecast": {"accuracy": False}},
        {"representations": {"stride": 3}},
    ]
    config = write_config(folder, steps=steps, sampling={"samples": 4, "max_new_tokens": 11})
    early = tiny.save(tiny.nudged(llama.base, 0.02), folder / "step-1")
    return fp.run(config, folder / "rich", {"pair.checkpoints": str(early)})


@pytest.fixture
def editable(rich, tmp_path):
    """A copy of it to change."""
    return copied(rich, tmp_path / "runs" / "editable")


@pytest.fixture
def jobs_run_here(monkeypatch):
    """In place of the processes that the app would start."""
    pairs = {}

    def start(job, request):
        job.ask(request)
        job.report("waiting", os.getpid())
        worker._run(job, pairs)

    monkeypatch.setattr(launcher, "start_live", start)
    monkeypatch.setattr(launcher, "start_experiment", lambda job, c: start(job, {"config": c}))


@pytest.fixture(scope="session")
def hostile(finished, tmp_path_factory):
    """The main job, in which one response and its question are all that could be read as markup.

    Returns the run, that response's id, and how it starts.
    """
    run = copied(finished, tmp_path_factory.mktemp("hostile") / "hostile")
    rollouts = run.table("rollouts", step="profile")
    size = len(HOSTILE)
    chosen = next(r for r in rollouts.itertuples() if len(set(r.token_ids[:size])) == size)
    spelt = dict(zip(chosen.token_ids, HOSTILE, strict=False))
    text = b"".join(HOSTILE).decode()
    changes = {
        "vocabulary": lambda t: t.assign(bytes=[spelt.get(*row) for row in t.to_numpy()]),
        "problems": lambda t: t.assign(question=text),
        "rollouts": lambda t: t.assign(text=text),
    }
    for table, change in changes.items():
        for path in (run.folder / "shards" / table).iterdir():
            write_shard(path, table, change(load_shard(path)))
    return run, chosen.rollout_id, text


@pytest.fixture(scope="module")
def browser():
    if not serving.chromium_path() and not os.environ.get("CI"):
        pytest.skip(serving.NO_CHROMIUM)
    with serving.chromium() as context:
        yield context


@pytest.fixture(scope="module")
def served_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def serve(served_folder):
    """One app for a file of tests. It copies a run to where the app finds it, and gives the app."""
    with serving.served(served_folder) as app:

        def add(run=None, name=None):
            if run and not (folder := served_folder / (name or run.folder.name)).exists():
                shutil.copytree(run.folder, folder)
            return app

        yield add


@pytest.fixture
def page(browser):
    with browser.new_page() as tab:
        faults = []
        tab.on("pageerror", faults.append)
        tab.on(
            "request",
            lambda r: re.match(r"(?!http://127\.0\.0\.1)http", r.url) and faults.append(r),
        )
        tab.set_default_timeout(PATIENCE)
        go_back = tab.go_back

        def back_once_drawn():
            """The URL moves first, and a page that is half drawn still holds its old widgets."""
            settle(tab)
            tab.wait_for_timeout(500)
            return go_back()

        tab.go_back = back_once_drawn
        yield tab
        assert not faults and tab.evaluate("window.hacked") is None
