"""A pydantic model through the OpenAI client. Usage: pydantic_model.py [URL]"""

import sys
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel, Field


class City(BaseModel):
    name: str = Field(max_length=20)
    continent: Literal["Africa", "America", "Asia", "Europe", "Oceania"]
    millions_of_people: int = Field(ge=0, le=50)


url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:30000"
client = OpenAI(base_url=f"{url}/v1", api_key="none")
reply = client.chat.completions.parse(
    model="default",
    messages=[{"role": "user", "content": "Describe the capital of France in JSON."}],
    response_format=City,
    temperature=0,
)
print(repr(reply.choices[0].message.parsed))
