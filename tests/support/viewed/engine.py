"""The embedded engine, made to give scripted replies by a grammar, so that the learner agrees with what it samples.

The script solves shell tasks more often at each policy version, and otherwise makes one of the usual mistakes.
"""

import json
import random
import re
from dataclasses import replace

from clawtree.actors.engine.embedded.kind import KIND as EMBEDDED

MARKUP = "<img src=x onerror='window.hacked = 1'>"
COMMANDS = {
    r"Create a folder named (\w+)": r"mkdir \1",
    r"Rename the file (\S+) to (\S+txt)": r"mv \1 \2",
    r"Copy the file (\S+) to (\S+txt)": r"cp \1 \2",
    r"Delete the file (\S+txt)": r"rm \1",
}


def scripted_reply(prompt, draws, version):
    right = next(
        (found.expand(command) for task, command in COMMANDS.items() if (found := re.search(task, prompt))), None
    )
    if right is None:  # It is the probe of a weight sync.
        return None
    has_tools = "Use the tool" in prompt

    def asking(command):
        call = json.dumps({"name": "bash", "arguments": {"command": command}})
        return f"<tool_call>\n{call}\n</tool_call>" if has_tools else f"```bash\n{command}\n```"

    turn = prompt.count("<|im_start|>assistant")
    if turn > 1:
        return asking("cat missing.txt") if "No such file" in prompt else "Done."
    if draws.random() < 0.2 * version:
        return asking(right)
    mistakes = [
        asking(f'echo "{MARKUP}" | tee stray.txt; cat missing.txt'),
        asking("echo " + "and so on " * 40),
        asking(right).replace("\n", " ").replace('"}}', ""),
    ]
    return draws.choice(mistakes)


def build(spec):
    from tokenizers import Tokenizer

    engine = EMBEDDED.build(spec)
    tokenizer = Tokenizer.from_file(str(spec.model / "tokenizer.json"))
    sample = engine.sample
    resume = engine.resume
    versions = [0]

    async def sample_by_script(request):
        prompt = tokenizer.decode(list(request.prompt), skip_special_tokens=False)
        if reply := scripted_reply(prompt, random.Random(request.seed), versions[-1]):
            tokens = tokenizer.encode(f"{reply}<|im_end|>").ids
            request = replace(request, grammar="start: " + " ".join(f"<[{token}]>" for token in tokens))
        return await sample(request)

    async def resume_at(version):
        versions.append(version)
        await resume(version)

    engine.sample = sample_by_script
    engine.resume = resume_at
    return engine


KIND = replace(EMBEDDED, build=build)
