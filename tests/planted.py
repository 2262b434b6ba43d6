"""A pair whose every probability is set by hand, so that the right result is known beforehand."""

import copy

import tiny
import torch

import forkpoint as fp


@torch.no_grad()
def chain(transitions, **shape):
    """A Llama whose next letter depends on the last alone: {letter: {next letter: probability}}.

    A letter with no entry is followed by the end of the text.
    """
    model = copy.deepcopy(tiny.model("llama", rms_norm_eps=0.0, **shape))
    for parameter in model.parameters():
        parameter.zero_()
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.fill_(1)
    embedding, head = model.model.embed_tokens.weight, model.lm_head.weight
    embedding[:, -1], logits = 1, torch.full_like(head, -60)
    logits[0] = 0
    for axis, (letter, following) in enumerate(transitions.items()):
        embedding[token(letter)] = torch.eye(embedding.shape[1])[axis]
        logits[0, axis] = -60
        for next_letter, probability in following.items():
            logits[token(next_letter), axis] = torch.tensor(probability).log()
    head.copy_(logits / embedding.shape[1] ** 0.5)
    return model


def token(letter):
    [token_id] = tiny.tokenizer().encode(letter)
    return token_id


def pair(folder, base, rl, **shape):
    """`rl` holds only the transitions that differ."""
    models = {"base": chain(base, **shape), "rl": chain(base | rl, **shape)}
    return fp.ModelPair.load(
        *(tiny.save(m, folder / role) for role, m in models.items()), device="cpu"
    )


def task(problems=1, **sampling):
    """Responses go on from `>`, and are right if their last number is 7."""
    return fp.Task(
        [fp.Problem(str(n), f"({n})", "7") for n in range(problems)],
        fp.Prompt(template="{question}>"),
        fp.Sampling(**{"samples": 1, "temperature": 1, "max_new_tokens": 16} | sampling),
    )
