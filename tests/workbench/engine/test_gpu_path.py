"""The path that a GPU takes, run on a CPU: fixed shapes, replayed graphs, and their checks."""

import pandas as pd
import pytest
import tiny
import torch
from plain_loop import POLICIES, expected, observed

import forkpoint as fp
from benchmarks.simulated_gpu import STAND_INS, Recording, simulated_gpu
from forkpoint.interventions.patch.live import patched
from forkpoint.workbench import Site
from forkpoint.workbench.engine import kernels
from forkpoint.workbench.engine.fused_layers import fused_layers
from forkpoint.workbench.engine.page_table import PAGE_SIZE
from forkpoint.workbench.engine.session import cuda_settings, running
from forkpoint.workbench.models import fallbacks, placement
from forkpoint.workbench.models.fallbacks import FallbackWarning
from forkpoint.workbench.rollouts.generation import roll_out

pytestmark = pytest.mark.filterwarnings(
    "error::forkpoint.workbench.models.fallbacks.FallbackWarning"
)


@pytest.mark.parametrize("architecture", ["qwen2", "gpt2", "gemma2", "lfm2"])
def test_replayed_graphs_write_what_the_plain_loop_writes(
    tiny_pair, make_task, monkeypatch, architecture
):
    models = tiny_pair(architecture)
    task = make_task(tuple("ea"), tiny.QUESTIONS[1:3], top_p=0.9, samples=1, max_new_tokens=20)
    monkeypatch.setattr(placement, "cache_tokens", lambda *_: 14 * PAGE_SIZE)
    with simulated_gpu() as graphs:
        rollouts = roll_out(models.pair, task, POLICIES)
    assert observed(rollouts) == expected(models, task, POLICIES)
    assert sum(graph.replays for graph in graphs) > 5 * len(graphs)
    assert any(graph.token_shape for graph in graphs) == (architecture != "lfm2")
    assert not any("sort" in name for graph in graphs for name in graph.names)


def test_top_k_and_a_live_patch_are_replayed_too(llama, make_task):
    task = make_task(top_k=5, top_p=0.8)
    policies = [POLICIES[2], patched(llama.pair, "base", [Site("head", 1, 2), Site("k", 0, 1)])]
    plain = observed(roll_out(llama.pair, task, policies))
    with simulated_gpu():
        assert observed(roll_out(llama.pair, task, policies)) == plain


@pytest.mark.parametrize(
    ("architecture", "parts"),
    [
        ("qwen2", {"RMSNorm", "Attention", "MLP"}),
        ("qwen3", {"RMSNorm", "Attention", "MLP"}),
        ("olmo2", {"MLP"}),  # It rounds its norm and its RoPE at other points.
        ("gemma2", {"Attention"}),  # Its norm adds 1 to the weights, and its gate is a GELU.
        ("cohere", {"MLP"}),  # Its RoPE pairs neighbouring dimensions.
    ],
)
def test_only_llamas_own_parts_are_fused_and_the_profile_stays(
    tiny_pair, make_task, architecture, parts
):
    pair = tiny_pair(architecture).pair
    rollouts, model = fp.sample(pair, make_task(samples=1)), pair.model("rl")

    def replaced():
        names = {type(m).__name__ for m in model.module.modules() if "forward" in vars(m)}
        return {name[len(architecture) :] for name in names}

    with simulated_gpu():
        with running(model):
            assert replaced() == parts
        fused = fp.profile(pair, rollouts, top_k=3)
    assert not replaced()
    pd.testing.assert_frame_equal(fused, fp.profile(pair, rollouts, top_k=3), atol=1e-4)


def test_fused_layers_leave_gradients_whole(llama):
    model = llama.pair.model("rl")

    def gradient():
        inputs = torch.linspace(-1, 1, 96).view(1, 3, 32).requires_grad_()
        return torch.autograd.grad(model.module(inputs_embeds=inputs).logits.sum(), inputs)[0]

    with simulated_gpu(), fused_layers(model):
        fused = gradient()
    torch.testing.assert_close(fused, gradient(), atol=1e-3, rtol=1e-4)


def test_rows_that_come_and_go_need_few_shapes(llama, make_task):
    task = make_task(tuple("e"), tiny.QUESTIONS, samples=12, batch_size=40, max_new_tokens=80)
    llama.pair.model("rl")
    with simulated_gpu() as graphs:
        fp.sample(llama.pair, task)
    passes = [graph for graph in graphs if graph.token_shape]
    assert {graph.token_shape for graph in passes} <= {(8, 1), (16, 1), (32, 1), (64, 1)}
    assert sum(graph.replays for graph in passes) > 80 and len(passes) <= 8


def _forgets_the_window(query, keys, values, table, rows, positions, scale, window, *others):
    return STAND_INS.attend(query, keys, values, table, rows, positions, scale, None, *others)


def _does_not_compile(*_):
    raise RuntimeError("no C compiler was found")


@pytest.mark.parametrize(
    ("broken", "note"),
    [
        ({"attend": _forgets_the_window}, "attention kernel failed its check .its result differed"),
        ({"attend": _does_not_compile}, "attention kernel failed its check .no C compiler"),
        ({"keep_nucleus": lambda w, p: STAND_INS.keep_nucleus(w, p - 0.01)}, "top-p kernel"),
        ({"compare": lambda p, q: STAND_INS.compare(q, p)}, "divergence kernel"),
        ({"rotate": lambda q, k, cos, sin: STAND_INS.rotate(q, k, cos, -sin)}, "RoPE kernel"),
        ({"swiglu": lambda gate, up: STAND_INS.swiglu(up, gate)}, "gate kernel"),
    ],
)
def test_a_wrong_kernel_is_left_out_with_a_note(tiny_pair, make_task, broken, note):
    models, task = tiny_pair("mistral"), make_task(top_p=0.9, samples=1, max_new_tokens=8)
    with simulated_gpu(STAND_INS._replace(**broken)), pytest.warns(FallbackWarning) as warned:
        rollouts = roll_out(models.pair, task, POLICIES[2:3])
    assert observed(rollouts) == expected(models, task, POLICIES[2:3])
    assert pytest.RaisesExc(FallbackWarning, match=note).matches(warned[0].message)


def test_a_graph_that_replays_wrongly_is_left_out_and_the_run_says_so(
    finished, write_config, tmp_path, monkeypatch
):
    monkeypatch.setattr(Recording, "replay", lambda self: None)
    with simulated_gpu(), pytest.warns(FallbackWarning, match="CUDA graph"):
        run = fp.run(write_config(tmp_path, steps=[{"sample": {"policy": "rl"}}]), tmp_path / "run")
    assert run.table("rollouts").text.equals(finished.table("rollouts", step="profile").text)
    assert any("CUDA graph failed its check" in warning for warning in run.record["warnings"])


def test_a_model_that_waits_for_the_device_is_not_recorded(llama, make_task):
    plain, mlp = (
        fp.sample(llama.pair, make_task()),
        llama.pair.model("rl").module.model.layers[0].mlp,
    )

    def routes(module, args):
        args[0].sum().item()

    with mlp.register_forward_pre_hook(routes), simulated_gpu():
        with pytest.warns(FallbackWarning, match="waits for the device"):
            assert observed(fp.sample(llama.pair, make_task())) == observed(plain)
        assert len(fallbacks.notes) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="test_cuda.py runs them on the GPU")
def test_the_triton_kernels_decode_in_the_interpreter(tiny_pair, make_task):
    pytest.importorskip("triton")
    models = tiny_pair("gemma2")
    task = make_task((), tiny.QUESTIONS[2:3], top_p=0.9, samples=2, max_new_tokens=3)
    models.pair.model("rl")
    with pytest.MonkeyPatch.context() as patch, simulated_gpu(kernels.load()):
        patch.setattr("forkpoint.workbench.engine.kernels.paged_attention._PROGRAMS", 1)
        patch.setattr("forkpoint.workbench.engine.attention_check._LENGTHS", (1, 70))
        rollouts = roll_out(models.pair, task, POLICIES[1:2])
    assert observed(rollouts) == expected(models, task, POLICIES[1:2])


def test_a_gpu_runs_without_cudnn_attention_or_half_sums_and_gets_its_settings_back():
    def settings():
        cuda = torch.backends.cuda
        return cuda.cudnn_sdp_enabled(), cuda.matmul.allow_fp16_reduced_precision_reduction

    with cuda_settings():
        assert settings() == (False, False) and torch.backends.cuda.flash_sdp_enabled()
    assert settings() == (True, True)
