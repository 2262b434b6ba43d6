import copy
import re
from types import SimpleNamespace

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
    assert " Let's think step by step and output the final answer within \\boxed{}." in rendered(
        fp.Prompt(name="deepscaler"), with_bos
    )
    assert rendered(fp.Prompt(name="boxed"), with_bos).endswith(
        "[user]Is {x} 2? Please reason step by step, "
        "and put your final answer within \\boxed{}.[assistant]"
    )
    assert fp.Prompt(name="abel", stop="\n\n").stop == ("\n\n",)


def test_chat_without_a_chat_template_is_refused():
    with pytest.raises(fp.InputError, match="neither model's tokenizer has one"):
        rendered(fp.Prompt(name="dapo"), tiny.tokenizer())


def asked(llama, prompt, *problems, tokenizer=None):
    """What the model is sent for each problem, and the warnings."""
    pair = SimpleNamespace(tokenizer=tokenizer, files=llama.pair.files) if tokenizer else llama.pair
    task = fp.Task(problems, prompt)
    ids = [task.prompt.encode_problem(p, pair.tokenizer, task._columns) for p in problems]
    return [pair.tokenizer.decode(each) for each in ids], task.warnings(pair)


ROW = {"Passage": "See {question}.", "nums": [3, 4], "info": {"level": 2}, "answer": "7", "n": 1}


@pytest.mark.parametrize(
    ("template", "sent", "warned"),
    [
        ("{passage} {question} {nums} {info.level}", "See {question}. Why? [3, 4] 2", ""),
        ("{nums}{n} and {n}_{n}", "[3, 4]1 and 1_1", ""),
        (r"{question} \boxed{answer} \frac{n}{n} x^{n} a_{n} {{n}} {x}", None, ""),
        ("{question} {pasage}", None, "no such column.*Did you mean 'Passage'"),
        ("{question} Reply: {answer}", None, r"show the model the gold.*\{row.answer\}"),
        ("{question} Hint: {row.answer}", "Why? Hint: 7", ""),
    ],
)
def test_columns_fill_a_template(llama, template, sent, warned):
    [text], warnings = asked(llama, {"template": template}, fp.Problem("0", "Why?", row=ROW))
    assert text == (sent or template.replace("{question}", "Why?"))
    assert len(warnings) == bool(warned) and re.search(warned, "".join(warnings))


def test_a_column_that_some_rows_lack_is_left_empty_with_a_warning(llama):
    problems = fp.Problem("0", "A?", row={"hint": "Add."}), fp.Problem("1", "B?")
    texts, [warning] = asked(llama, "{question}{hint}", *problems)
    assert texts == ["A?Add.", "B?"] and "left empty in 1 problem" in warning
    with pytest.raises(fp.InputError, match="names no column"):
        fp.Task(problems, "{problem}")
    with pytest.warns(UserWarning, match="left empty"):
        fp.sample(llama.pair, fp.Task(problems, "{question}{hint}", {"max_new_tokens": 1}))


@pytest.mark.parametrize(
    ("template", "sent"),
    [
        ("{question}\nPick.", "Even?\nA. 3\nB. 44\nPick."),
        ("{question} Of:\n{options}", "Even? Of:\nA. 3\nB. 44"),
        ("{question} (A) {a} (B) {b}", "Even? (A) 3 (B) 44"),
        ("Of 3 and 44, {a}: {question}", "Of 3 and 44, 3: Even?\nA. 3\nB. 44"),
    ],
)
def test_options_are_shown_once(llama, template, sent):
    problem = fp.Problem("0", "Even?", "B", row={"A": 3, "B": 44}, options=["3", "44"])
    assert asked(llama, template, problem) == ([sent], [])


TURNS = [("system", "Be brief."), ("user", "One?"), ("assistant", "1"), ("user", "Two?")]
CHAT = fp.Problem("0", "Two?", messages=[{"role": r, "content": c} for r, c in TURNS])


def test_the_model_sees_the_whole_chat(llama, with_bos):
    def sent(**prompt):
        [text], warnings = asked(llama, prompt, CHAT, tokenizer=with_bos)
        return text.removeprefix("<|endoftext|>"), "".join(warnings)

    whole = "[system]Be brief.[user]One?[assistant]1[user]Two? Go.[assistant]"
    assert sent(template="{question} Go.", chat=True) == (whole, "")
    text, warning = sent(template="{question} Go.", chat=True, system="Be long.")
    assert text == whole.replace("brief", "long") and "replaces the system prompt" in warning
    text, warning = sent(template="Q: {question}")
    assert text == "Q: Be brief.\n\nUser: One?\n\nAssistant: 1\n\nUser: Two?"
    assert "as plain text" in warning


def test_tools_and_keywords_reach_the_chat_template_or_get_a_warning(llama, with_bos):
    def add(a: int):
        """Add.

        Args:
            a: A number.
        """

    prompt = fp.Prompt(chat=True, tools=[add], chat_template_kwargs={"enableThinking": False})
    assert {prompt, fp.Prompt.model_validate(prompt.model_dump(mode="json"))} == {prompt}
    _, warnings = asked(llama, prompt, CHAT, tokenizer=with_bos)
    assert "enableThinking" in warnings[0] and "leaves out the tools," in warnings[1]
    with_bos.chat_template = (
        "{{ tools[0].function.name }} {{ enableThinking }} {{ messages[-1].content }}"
    )
    [text], [left_out, cannot_call] = asked(llama, prompt, CHAT, tokenizer=with_bos)
    assert text == "add False Two?" and "cannot call" in cannot_call
    assert "`content` of system turns" in left_out and "the tools" not in left_out


@pytest.mark.parametrize(
    ("placeholder", "sent", "warning"),
    [
        ("{solution}", "{solution}", "would show the model the gold answer"),
        ("{target}", "5", "shows the model the gold answer"),
        ("{level:02d}", "{level:02d}", "as {level} does"),
        ("{ level }", "{ level }", "as {level} does"),
    ],
)
def test_no_placeholder_gives_the_gold_away_or_stays_unfilled_unnoticed(
    llama, placeholder, sent, warning
):
    problem = fp.Problem("0", "Q", "5", row={"solution": "5", "target": 5, "level": 1})
    task = fp.Task([problem], fp.Prompt(template="{question} " + placeholder))
    assert task.messages_for(problem)[0]["content"] == f"Q {sent}"
    assert warning in task.warnings(llama.pair)[0]
