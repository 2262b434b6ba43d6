import copy

import pytest
import tiny
from tokenizers.processors import TemplateProcessing

import forkpoint as fp


@pytest.fixture
def with_bos():
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        "<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    tokenizer.chat_template = (
        "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %}[assistant]{% endif %}"
    )
    return tokenizer


def rendered(prompt, tokenizer):
    return tokenizer.decode(prompt.encode("Is {x} 2?", tokenizer))


def test_other_braces_are_literal():
    assert (
        rendered(fp.Prompt(template=r"{question} \boxed{} {0}"), tiny.tokenizer())
        == r"Is {x} 2? \boxed{} {0}"
    )


def test_bos_is_added_once(with_bos):
    for template in ("{question}", "<|endoftext|>{question}"):
        assert rendered(fp.Prompt(template=template), with_bos) == "<|endoftext|>Is {x} 2?"
    chat = rendered(fp.Prompt(chat=True, system="Be brief."), with_bos)
    assert chat == "<|endoftext|>[system]Be brief.[user]Is {x} 2?[assistant]"


def test_named_prompts_keep_their_published_wording(with_bos):
    abel = fp.Prompt(name="abel")
    assert (
        rendered(abel, tiny.tokenizer())
        == "Question:\nIs {x} 2?\nAnswer:\nLet's think step by step.\n"
    )
    assert {"Question:", "Answer:", "</s>"} <= set(abel.stop)
    assert rendered(fp.Prompt(name="boxed"), with_bos).endswith(
        "[user]Is {x} 2? Please reason step by step, "
        "and put your final answer within \\boxed{}.[assistant]"
    )
    assert fp.Prompt(name="abel", stop="\n\n").stop == ("\n\n",)


def test_chat_without_a_chat_template_is_refused():
    with pytest.raises(fp.InputError, match="neither model's tokenizer has one"):
        rendered(fp.Prompt(name="dapo"), tiny.tokenizer())
