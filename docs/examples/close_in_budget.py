"""JSON that is complete at the token limit. Usage: close_in_budget.py [URL]"""

import sys

from openai import LengthFinishReasonError, OpenAI
from pydantic import BaseModel, ConfigDict


class Story(BaseModel):
    model_config = ConfigDict(json_schema_extra={"x-grammar-guard": {"close_in_budget": True}})

    text: str
    title: str


url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:30000"
client = OpenAI(base_url=f"{url}/v1", api_key="none")
try:
    reply = client.chat.completions.parse(
        model="default",
        messages=[{"role": "user", "content": "Write a long story, in JSON."}],
        response_format=Story,
        max_tokens=30,
        temperature=0,
    )
except LengthFinishReasonError as error:  # The reply was shortened, and is valid all the same.
    reply = error.completion
choice = reply.choices[0]
print(choice.finish_reason, repr(Story.model_validate_json(choice.message.content)))
