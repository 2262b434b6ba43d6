"""How a question becomes the token ids that both models read."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from ..core.errors import InputError, first_line
from ..core.values import Value, digest, listed
from .problem import Message, Problem
from .readers.chats import with_calls_as_text
from .templates import QUESTION, filled, placed_values, placeholders, places_options

_STEP_BY_STEP = "Please reason step by step, and put your final answer within \\boxed{}."
# With these, the template would not give the text of a prompt.
_RESERVED_KWARGS = (
    *("tokenize", "add_generation_prompt", "continue_final_message", "conversation", "messages"),
    *("tools", "return_dict", "return_tensors", "return_assistant_tokens_mask"),
)
_END_MARKS = ("</s>", "<|im_end|>", "<|endoftext|>")

# The prompts that public RL models were trained with. Their wording must stay exact.
NAMED_PROMPTS: dict[str, dict[str, Any]] = {
    "chat": {"template": QUESTION, "chat": True},
    "abel": {
        "template": "Question:\n{question}\nAnswer:\nLet's think step by step.\n",
        "stop": ("Question:", "Answer:", *_END_MARKS),
    },
    "qwen-boxed": {
        "template": "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n"
        f"{QUESTION}\n{_STEP_BY_STEP}<|im_end|>\n<|im_start|>assistant\n",
        "stop": _END_MARKS,
    },
    "dapo": {
        "template": "Solve the following math problem step by step. The last line of your response "
        "should be of the form Answer: $Answer (without quotes) where $Answer is the answer to the "
        'problem.\n\n{question}\n\nRemember to put your answer on its own line after "Answer:".',
        "chat": True,
    },
    "boxed": {"template": f"{QUESTION} {_STEP_BY_STEP}", "chat": True},
    "deepscaler": {
        "template": "{question} Let's think step by step and output the final answer within "
        "\\boxed{}.",
        "chat": True,
    },
    "reasonmaxxer": {
        "template": "Solve the following math problem step by step. Put your final answer in "
        "\\boxed{}.\n\nProblem: {question}\n\nSolution:",
        "stop": ("Human:", "Assistant:"),
    },
}


def adds_bos(tokenizer: Any) -> bool:
    return tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]


class Prompt(Value):
    """A template and its stop strings. `Prompt(name="abel")` starts from a named one."""

    name: str | None = None
    """A named prompt. The other keys override its parts."""
    template: str = QUESTION
    """Text with `{question}` in it, or other columns by name. Every other brace is literal."""
    chat: bool = False
    """Send the filled template as the user's turn of the tokenizer's chat template."""
    system: str | None = None
    """A system message, with `chat`."""
    stop: tuple[str, ...] = ()
    """Strings that end a response, besides either model's end tokens."""
    chat_template_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Passed to the chat template, as in {enable_thinking: false}."""
    tools: tuple[dict[str, JsonValue], ...] = ()
    """The JSON schemas of tools, for the chat template. They replace those of a problem's row."""

    def __hash__(self) -> int:
        return hash(digest(self))

    @classmethod
    def _expand(cls, shorthand: Any) -> Any:
        if isinstance(shorthand, str):
            shorthand = {"template" if "{" in shorthand else "name": shorthand}
        if isinstance(shorthand, dict) and isinstance(name := shorthand.get("name"), str):
            if name not in NAMED_PROMPTS:
                raise ValueError(
                    f"no prompt is named '{name}'. Use one of {', '.join(NAMED_PROMPTS)}, "
                    f"or a template with {QUESTION} in it."
                )
            return NAMED_PROMPTS[name] | shorthand
        return shorthand

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, stop: Any) -> Any:
        return (stop,) if isinstance(stop, str) else stop

    @field_validator("tools", mode="before")
    @classmethod
    def _as_schemas(cls, tools: Any) -> Any:
        """From Python, a tool may be a function with a docstring, as transformers allows."""
        if not any(map(callable, tools := listed(tools))):
            return tools
        from transformers.utils import get_json_schema

        return [get_json_schema(tool) if callable(tool) else tool for tool in tools]

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if QUESTION not in self.template and not placeholders(self.template):
            raise ValueError(f"the template has no {QUESTION}. Put it where the question goes.")
        if "" in self.stop:
            raise ValueError("an empty stop string would end every response at once. Remove it.")
        if self.system is not None and not self.chat:
            raise ValueError("`system` needs `chat: true`. Set that, or put it in the template.")
        if reserved := self.chat_template_kwargs.keys() & _RESERVED_KWARGS:
            raise ValueError(f"forkpoint sets '{min(reserved)}' of the chat template. Remove it.")
        return self

    def encode(self, question: str, tokenizer: Any) -> tuple[int, ...]:
        """The prompt's ids, with BOS once if the tokenizer or its chat template adds one."""
        return self.encode_problem(Problem("", question), tokenizer)

    def encode_problem(
        self, problem: Problem, tokenizer: Any, sparse: Collection[str] = ()
    ) -> tuple[int, ...]:
        """`sparse` names placeholders that are left empty if this problem has no such column."""
        messages = self.messages_for(problem, sparse)
        if self.chat:
            text = self.chat_text(messages, tokenizer, problem.tools)
            return tuple(tokenizer.encode(text, add_special_tokens=False))
        ids = tokenizer.encode(messages[0]["content"], add_special_tokens=False)
        bos = [tokenizer.bos_token_id]
        return tuple(bos + ids if adds_bos(tokenizer) and ids[:1] != bos else ids)

    def messages(self, question: str) -> list[Message]:
        return self.messages_for(Problem("", question))

    def messages_for(self, problem: Problem, sparse: Collection[str] = ()) -> list[Message]:
        """Its whole chat, with the filled template as the last user message.

        Without `chat` that is the only message, and the other turns are text around the question.
        """
        before, after = other_turns(problem)
        # What a placeholder has put into the template is not shown a second time.
        question = problem.stem if places_options(self.template, problem) else problem.question
        if not self.chat:
            turns = [*before, {"role": "user", "content": question}, *after]
            if before or after:
                placed = placed_values(self.template, problem)
                question = _as_text([t for t in turns if not _is_system_in(t, placed)])
            before, after = [], []
        elif self.system is not None:
            system = filled(self.system, problem, QUESTION, sparse)
            before = [{"role": "system", "content": system}, *filter(_is_not_system, before)]
        asked = {"role": "user", "content": filled(self.template, problem, question, sparse)}
        return [*before, asked, *after]

    def chat_text(
        self,
        messages: Sequence[Message],
        tokenizer: Any,
        tools: Sequence[Mapping[str, Any]] = (),
        opens_reply: bool = True,
    ) -> str:
        """What the chat template makes of some messages. `tools` are those of their row."""
        if not tokenizer.chat_template:
            raise InputError(
                "The prompt needs a chat template, and neither model's tokenizer has one. "
                "Use `prompt: abel`, or write a `prompt.template` without `chat`."
            )
        try:
            return tokenizer.apply_chat_template(
                list(messages),
                tools=list(self.tools or tools) or None,
                tokenize=False,
                add_generation_prompt=opens_reply,
                **self.chat_template_kwargs,
            )
        except Exception as error:  # The template is the checkpoint's own Jinja code.
            roles = ", ".join(dict.fromkeys(str(message.get("role")) for message in messages))
            raise InputError(
                f"The chat template failed: {first_line(error)}. The chat has turns of: {roles}. "
                "Leave out `prompt.system` or the turns that it does not take, or write a "
                "`prompt.template` without `chat`."
            ) from error


def other_turns(problem: Problem) -> tuple[list[Message], list[Message]]:
    """The turns of its chat before the last user message, and those after it."""
    turns = list(problem.messages)
    asked = [number for number, turn in enumerate(turns) if turn.get("role") == "user"]
    last = asked[-1] if asked else len(turns)
    return turns[:last], turns[last + 1 :]


def _is_not_system(turn: Message) -> bool:
    return turn.get("role") not in ("system", "developer")


def _is_system_in(turn: Message, texts: set[str]) -> bool:
    return not _is_not_system(turn) and str(turn.get("content")).strip() in texts


def _as_text(turns: list[Message]) -> str:
    """Speakers are named only in a conversation, and not for one question after instructions."""
    is_conversation = len(list(filter(_is_not_system, turns))) > 1
    paragraphs = []
    for turn in turns:
        speaker = f"{str(turn['role']).capitalize()}: " * (is_conversation and _is_not_system(turn))
        paragraphs.append(speaker + with_calls_as_text(turn)["content"])
    return "\n\n".join(paragraphs)
