"""Constraints in SGLang's frontend DSL. Usage: frontend_dsl.py [URL]"""

import sys

import sglang as sgl


@sgl.function
def animal(s, name):
    s += f"Animal: {name}\n"
    s += "Class: " + sgl.gen("class", regex="mammal|bird|fish|reptile") + "\n"
    s += "Number of legs: " + sgl.gen("legs", dtype=int, max_tokens=8) + "\n"


url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:30000"
state = animal.run(name="dog", temperature=0, backend=sgl.RuntimeEndpoint(url))
print(state["class"], int(state["legs"]))
