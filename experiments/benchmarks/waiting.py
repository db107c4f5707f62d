"""How long each verb takes from the command line, with empty caches and then again.

    python experiments/benchmarks/waiting.py DATA

DATA holds sst2/dev.tsv. The hub's models must have been fetched before.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = """\
--help
--config=gpt_small --config.model.widht=8
--config=gpt_small --config.train.steps=1 --workdir={out}
--config=t5:tiny --workdir={out}
--config=bert:tiny --workdir={out}
report --workdir={previous}
inspect --config=t5:base
check --config=bert:tiny
sweep --config=causal_mask:tiny --workdir={out}
generate --model=hf:openai-community/gpt2 --prompt=Hello --max_new_tokens=32
generate --model=hf:google-t5/t5-small --prompt=Hello --beams=4 --max_new_tokens=32
predict --model=hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english --text=Lovely
evaluate --model=hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english --data={data}/sst2/dev.tsv
export --model=hf:openai-community/gpt2 --out={out}"""


def main(data: str) -> None:
    print("| `launch.py` | empty caches, s | again, s |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for number, command in enumerate(COMMANDS.splitlines()):
            seconds = []
            for turn in range(2):
                places = {"out": f"{scratch}/{number}-{turn}", "previous": f"{scratch}/{number - 1}-0", "data": data}
                words = [
                    sys.executable,
                    Path(__file__).parents[2] / "launch.py",
                    *shlex.split(command.format(**places)),
                ]
                started = time.perf_counter()
                result = subprocess.run(
                    words, capture_output=True, env=os.environ | {"TFX_JAX_CACHE": f"{scratch}/{number}"}
                )
                assert result.returncode == 2 * ("widht" in command), result.stderr.decode()
                seconds.append(f"{time.perf_counter() - started:.1f}")
            shown = " ".join(word for word in command.split() if "{" not in word)
            title = "a misspelt key" if result.returncode else f"`{shown}`"
            print(f"| {title} | {' | '.join(seconds)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
