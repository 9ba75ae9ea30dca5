"""SGLang's frontend DSL, in a process that has only imported `sglang`."""

import pytest
import sglang as sgl

from support.replies import script

pytestmark = pytest.mark.server("overlap", "0.5.23")


def run(server, writes, stream, **options):
    @sgl.function
    def program(s):
        s += script(writes) + sgl.gen("answer", **options)

    state = program.run(temperature=0, stream=stream, backend=sgl.RuntimeEndpoint(server.url))
    list(state.text_iter())
    return state


@pytest.mark.filterwarnings("ignore:Error in stream_executor")
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("regex", "cause"), [(r"[^\s\S]", "unsatisfiable"), (r"(\w)(?!\1)\w", "final_check")]
)
def test_a_program_sees_a_failed_gen(server, regex, cause, stream):
    state = run(server, "aa", stream, regex=regex)
    assert f"[{cause} in regex]" in str(state.error())


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_that_the_constraint_ends_with(server, stream):
    state = run(server, "one\ntwo\n", stream, regex=r"(.*\n)+", stop="\n")
    assert (state["answer"], state.error()) == ("one\n", None)
