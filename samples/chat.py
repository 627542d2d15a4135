"""Chats with a language model: python chat.py FOLDER

FOLDER has model.onnx and its tokenizer, as optimum or ONNX Runtime's model builder exports them.
The model is compiled the first time. Each line of the standard input is a message.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kpack
import numpy as np

CONTEXT = 2048  # The most tokens in a conversation.
PIECE = 256  # The most tokens in one run, which bounds the arena and the logits.
LONGEST_REPLY = 256


def compiled(folder: Path) -> Path:
    pack = folder / "model.kpack"
    if not pack.exists():
        dims = {
            "batch_size": 1,
            "sequence_length": (1, PIECE),
            "past_sequence_length": (0, CONTEXT),
        }
        kpack.compile(folder / "model.onnx", pack, state="past_key_values.*=present.*", dim=dims)
    return pack


class Chat:
    def __init__(self, session: kpack.Session, tokenizer: Any) -> None:
        self.session = session
        self.tokenizer = tokenizer
        self.messages: list[dict[str, str]] = []
        self.cached: list[int] = []  # The tokens whose keys and values the session holds.

    def feed(self, tokens: list[int]) -> int:
        """Adds the tokens to the cache, and gives the likeliest next one."""
        for start in range(0, len(tokens), PIECE):
            piece, past = tokens[start : start + PIECE], len(self.cached)
            inputs = {
                "input_ids": np.array([piece], np.int64),
                "attention_mask": np.ones((1, past + len(piece)), np.int64),
                "position_ids": np.arange(past, past + len(piece))[None],
            }
            wanted = {each.name: inputs[each.name] for each in self.session.inputs}
            logits = self.session.run(wanted)["logits"]
            self.cached += piece
        return int(logits[0, -1].argmax())

    def reply(self, message: str) -> Iterator[str]:
        """Gives the answer's text as it comes."""
        self.messages.append({"role": "user", "content": message})
        text = self.tokenizer.apply_chat_template(
            self.messages, add_generation_prompt=True, tokenize=False
        )
        prompt = self.tokenizer.encode(text, add_special_tokens=False)
        if len(prompt) > CONTEXT:
            raise SystemExit(f"the conversation is longer than {CONTEXT} tokens")

        # A reply's text may split into other tokens than it was made of. The cache keeps what
        # agrees with the prompt, short of the last token, whose logits are needed.
        kept = 0
        while kept < min(len(self.cached), len(prompt) - 1) and self.cached[kept] == prompt[kept]:
            kept += 1
        self.session.cut_state(kept)
        del self.cached[kept:]

        fresh, shown = prompt[kept:], ""
        answer: list[int] = []
        while len(answer) < LONGEST_REPLY and len(self.cached) + len(fresh) <= CONTEXT:
            fresh = [self.feed(fresh)]
            if fresh == [self.tokenizer.eos_token_id]:
                break
            answer += fresh
            text = self.tokenizer.decode(answer).rstrip("\ufffd")  # Half a character must wait.
            yield text[len(shown) :]
            shown = text
        self.messages.append({"role": "assistant", "content": shown})


def main(folder: Path) -> None:
    from transformers import AutoTokenizer

    chat = Chat(kpack.Session(compiled(folder)), AutoTokenizer.from_pretrained(folder))
    for line in sys.stdin:
        for text in chat.reply(line.strip()):
            print(text, end="", flush=True)
        print()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
