"""An agent that calls tools, then gives a typed answer. Usage: agent_loop.py [URL]"""

import sys
from typing import Literal

from openai import OpenAI, pydantic_function_tool
from pydantic import BaseModel, Field

MOST_ROUNDS = 3
DEGREES = {"Oslo": 4, "Lima": 22}


class Temperature(BaseModel):
    """Looks up today's temperature in a city."""

    city: Literal["Oslo", "Lima"]

    def run(self) -> str:
        return f"It is {DEGREES[self.city]} degrees in {self.city}."


class Advice(BaseModel):
    degrees: int = Field(ge=-50, le=50)
    wear: Literal["a coat", "a shirt"]


url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:30000"
client = OpenAI(base_url=f"{url}/v1", api_key="none")
messages = [{"role": "user", "content": "What should I wear in Oslo today?"}]

# It has to look something up first, may go on for a while, and has to answer in the end.
for choice in ["required", *["auto"] * (MOST_ROUNDS - 2), "none"]:
    reply = client.chat.completions.parse(
        model="default",
        messages=messages,
        tools=[pydantic_function_tool(Temperature)],
        tool_choice=choice,
        parallel_tool_calls=False,
        response_format=Advice,
        temperature=0,
    )
    message = reply.choices[0].message
    if not message.tool_calls:
        print(repr(message.parsed))
        break
    messages.append(message)
    for call in message.tool_calls:
        tool = call.function.parsed_arguments
        print(repr(tool))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": tool.run()})
