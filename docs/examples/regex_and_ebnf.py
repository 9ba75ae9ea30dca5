"""A regex and a grammar through the OpenAI client's `extra_body`. Usage: regex_and_ebnf.py [URL]"""

import sys

from openai import OpenAI

GRAMMAR = """
root    ::= verdict ", " [1-5] " stars"
verdict ::= "good" | "bad"
"""

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:30000"
client = OpenAI(base_url=f"{url}/v1", api_key="none")
for question, constraint in [
    ("When did the first people land on the Moon?", {"regex": r"\d{4}-\d{2}-\d{2}"}),
    ("Rate this review: 'A wonderful film.'", {"ebnf": GRAMMAR}),
]:
    reply = client.chat.completions.create(
        model="default",
        messages=[{"role": "user", "content": question}],
        extra_body=constraint,
        temperature=0,
    )
    print(reply.choices[0].message.content)
