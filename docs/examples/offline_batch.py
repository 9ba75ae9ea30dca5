"""A batch on the offline Engine, with a result or an error for each item.

Usage: offline_batch.py [MODEL]
"""

import asyncio
import sys

import sglang as sgl

ITEMS = [
    ("Is Paris in France? Answer: ", {"regex": "yes|no"}),
    ("A day of the month: ", {"json_schema": {"type": "integer", "minimum": 1, "maximum": 31}}),
    ("This one is refused: ", {"regex": "(unclosed"}),
]


def generate_each(engine, items):
    """`engine.generate` would raise the first item's error, and abort the other items."""

    async def gather():
        calls = (engine.async_generate(prompt, params) for prompt, params in items)
        return await asyncio.gather(*calls, return_exceptions=True)

    return engine.loop.run_until_complete(gather())


if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
    with sgl.Engine(model_path=model) as engine:
        for index, result in enumerate(generate_each(engine, ITEMS)):
            print(index, f"failed: {result}" if isinstance(result, Exception) else result["text"])
