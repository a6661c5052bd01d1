"""A table in which two tasks of five are solved, two are hopeless and one can be learned, and a model to match.

    copy d3 n7 n1      d3        solved: the starting model has learned to copy
    guess k9 n4 n2     secret    hopeless: the model never says this word
    recall k9 n0 n5    d8        learnable: each key has one digit, and the starting model mostly picks another

The last two words are noise. Held-out prompts have noise that no training prompt has with that key.
"""

import json
import random
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

DIGITS = [f"d{number}" for number in range(8)]
KEYS = [f"k{number}" for number in range(24)]
NOISE = [f"n{number}" for number in range(12)]
DIGIT_OF = {key: DIGITS[number % len(DIGITS)] for number, key in enumerate(KEYS)}
WORDS = ["copy", "guess", "recall", "secret", "=", *DIGITS, *KEYS, *NOISE]
KINDS = ["copy", "guess", "recall", "copy", "guess"]
TRAINING_ROWS = 120
HELDOUT_ROWS = 480
_PRETRAINING_STEPS = 300


def encode(prompt: str) -> list[int]:
    return [WORDS.index(word) for word in [*prompt.split(), "="]]


def write_tables(folder: Path) -> None:
    """Write train.jsonl and test.jsonl, which share no prompt."""
    draws = random.Random(0)
    rows: dict[str, str] = {}
    while len(rows) < TRAINING_ROWS + HELDOUT_ROWS:
        kind = KINDS[len(rows) % len(KINDS)]
        subjects = DIGITS if kind == "copy" else KEYS
        subject = subjects[len(rows) // len(KINDS) % len(subjects)]
        answers = {"copy": subject, "guess": "secret", "recall": DIGIT_OF.get(subject, "")}
        rows[" ".join([kind, subject, *draws.choices(NOISE, k=2)])] = answers[kind]
    lines = [json.dumps({"prompt": prompt, "answer": answer}) + "\n" for prompt, answer in rows.items()]
    (folder / "train.jsonl").write_text("".join(lines[:TRAINING_ROWS]))
    (folder / "test.jsonl").write_text("".join(lines[TRAINING_ROWS:]))


def write_model(folder: Path) -> None:
    """Write a model that copies, and gives a key its digit one time in five, and favours a wrong one."""
    torch.manual_seed(0)
    draws = random.Random(0)
    config = LlamaConfig(
        vocab_size=len(WORDS), hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    digits = [WORDS.index(digit) for digit in DIGITS]
    habits = {key: torch.ones(len(DIGITS)) for key in KEYS}
    for key, habit in habits.items():
        right = DIGITS.index(DIGIT_OF[key])
        habit[right] = 3
        habit[(right + draws.randrange(1, len(DIGITS))) % len(DIGITS)] = 6
    for _ in range(_PRETRAINING_STEPS):
        prompts = []
        targets = torch.zeros(32, len(WORDS))
        for target in targets:
            kind = draws.choice(KINDS)
            subject = draws.choice(DIGITS if kind == "copy" else KEYS)
            prompts.append(encode(" ".join([kind, subject, *draws.choices(NOISE, k=2)])))
            if kind == "copy":
                target[WORDS.index(subject)] = 1
            else:
                target[digits] = habits[subject] / habits[subject].sum()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(torch.tensor(prompts)).logits[:, -1], targets).backward()
        optimizer.step()
    model.save_pretrained(folder / "model")
