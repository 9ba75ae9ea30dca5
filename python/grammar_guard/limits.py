"""The limits that are not settings, each with its value and what it bounds.

Those that an operator may want to change are in `settings.py`. The kernel package imports nothing
from here, so those of the native matcher are in sgl-kernel/csrc/base/limits.h.
"""

from __future__ import annotations

from typing import Final

# The sandbox.
WORKER_STACK_BYTES: Final = 4 << 20
"""A worker's stack. The scheduler's threads get four times this, so what passed its trial fits."""
WORKER_NICENESS: Final = 10
"""How far workers, and the thread for slow compiles, yield the CPU to the scheduler."""
TRANSFER_SECONDS: Final = 5
"""For one message to or from a worker, so that a frozen worker cannot freeze the pool."""
QUICK_LOAD_SECONDS: Final = 0.1
"""A grammar that took longer to load in its trial is loaded on the thread for slow ones."""
TRIAL_MASKS: Final = 8
"""Masks that a worker builds for a new constraint before the scheduler gets it."""
QUICK_JOB_CPU_SECONDS: Final = 0.25
"""CPU time after which a job counts as slow. Slow jobs may hold only half of the workers."""
QUICK_JOB_WALL_SECONDS: Final = 2.0
"""The same, in wall-clock time."""
HUNG_WORKER_SECONDS: Final = 10.0
"""Wall-clock time, beyond its job's limit of CPU time, after which a worker is taken as hung."""
POOL_TICK_SECONDS: Final = 0.05
"""How often running jobs are checked against these limits."""
JOBS_PER_WORKER: Final = 500
"""Jobs after which a worker is replaced, which returns the memory that its allocator has kept."""
CACHE_ENTRY_BYTES: Final = 1024
"""What a cached constraint counts for besides its text and grammar. It bounds their number."""
RECOMPILE_WAIT_SECONDS: Final = 1.0
"""How long a pipeline stage waits as it compiles again what only it had failed to compile."""
PRELOAD_PADDING: Final = 16
"""How many times longer than any preloaded JSON a text may be, and still be compared with them."""

# Regexes, grammars and tags.
QUICK_STEPS: Final = 20_000
"""Steps of automata for a first try, or for a question whose answer only tidies a grammar."""
LOOKAROUND_STEPS: Final = 500_000
"""Steps of automata for one lookaround. With more, the final check decides."""
REGEX_STEPS: Final = 1_500_000
"""The same, for all of a regex."""
BACKREFERENCE_CASES: Final = 128
"""Values of a group that are written out one by one, so that the masks enforce a backreference."""
BACKREFERENCE_LENGTH: Final = 256
"""Characters in such a value."""
NESTED_MARKER: Final = 200
"""Characters in a marker, past which text without it is built from an automaton and not a trie."""
IGNORE_STEPS: Final = 500_000
"""Steps of automata for what a Lark grammar's `%ignore` allows between terminals."""
TEMPLATE_NESTING: Final = 32
"""Lark templates among the arguments of one use of a template."""
LONGEST_TOKEN: Final = 128
"""Characters that the final check allows for a token whose text it does not know."""
SPELT_TOKENS: Final = 1024
"""Ids in a range of tokens whose texts the final check is told."""
MARKER_STEPS: Final = 400_000
"""Steps of automata for text in which some markers must not occur."""
REPARSED_STRING: Final = 2000
"""Characters in a custom tool's JSON input, past which what masks enforced is not parsed again."""
VALUE_READINGS: Final = 64
"""Readings of one value's text, as when `7` may be a string, that the final check tries."""
DEFAULT_STEPS: Final = 200_000
"""Steps of automata for a task that has no limit of its own here."""
EXPRESSION_NODES: Final = 2000
"""Size of the node that an automaton is turned back into, unless the caller gives another."""
EXPRESSION_DEPTH: Final = 100
"""Depth of that node."""
EXPRESSION_TERMS: Final = 6
"""Alternatives on one edge while that node is built. More are factored into one."""
EXPRESSION_PERIOD: Final = 8
"""Items in a sequence that is recognised as repeating there, as `x y` is in `x y x y`."""
LOOKAROUND_COUNT: Final = 8
"""The largest count that stays beside a lookaround whose exact automaton was too large."""

# Schemas.
LONGEST_COUNT: Final = 1_000_000
"""A larger `maxLength` or `maxItems`, which no reply reaches, is left to the final check."""
STRING_STEPS: Final = 150_000
"""Steps of automata to decide whether one string's rules leave a value, or to negate a pattern."""
SCHEMA_STRING_STEPS: Final = 1_500_000
"""The same, for all the strings of a schema."""
PATTERN_WORDS: Final = 10_000
"""Words that a negated pattern or lookahead may stand for, each spelling of `(?i)` counted."""
PHRASES_BESIDE_RULES: Final = 256
"""Excluded phrases that are masked beside a `pattern`, a `format` or `uniqueItems`."""
NEGATED_PATTERN_NODES: Final = 600
"""Nodes for the strings that a pattern does not match. With more, the final check decides."""
COUNTING_STEPS: Final = 5_000
"""Steps of an automaton to list a string's values. With more, it is taken to have enough."""
KEY_CLASSES: Final = 48
"""Classes that `patternProperties` splits the keys into. With more, the final check decides."""
CONTAINS_STATES: Final = 256
"""States that count an array's items and `contains` matches. With more, the final check decides."""
CONTAINS_RULES: Final = 4
"""`contains` rules on one array. With more, the final check decides."""
MOST_SHAPES: Final = 64
"""Shapes that `allOf`, `not` and the like may give one value. With more, the final check decides.
"""
SHAPE_PAIRS: Final = 4096
"""Pairs of shapes that one keyword may intersect. With more, the final check decides."""
EXACT_STEPS: Final = 100_000
"""Steps of combining shapes in one schema. With more, the final check decides."""
MULTIPLE_STATES: Final = 2500
"""States of the automaton for a `multipleOf`. With more, the final check decides."""
LISTED_MULTIPLES: Final = 512
"""Values of a `multipleOf` that are listed rather than matched by an automaton."""
NUMBER_DIGITS: Final = 1000
"""Digits of a number in a schema, with its exponent written out. With more, it is refused."""
MULTIPLE_DIGITS: Final = 20
"""Digits of a multiple with no bound. Each costs a state for each remainder."""
NUMERAL_DIGITS: Final = 100
"""Digits that a stated bound or constant may be spelt out to."""
OPEN_NUMBER_DIGITS: Final = 200
"""The most that `GRAMMAR_GUARD_MAX_NUMBER_DIGITS` gives. A longer numeral could be infinity."""
CONFLICT_STEPS: Final = 200_000
"""Steps to find the rules that conflict, in a schema that has no value."""
PROBE_DEPTH: Final = 8
"""Levels of subschemas that are opened to tell early that a shape has no value."""
ESCAPED_RANGES: Final = 12
"""Ranges beyond ASCII in a class whose characters may also be written as escapes."""
KEPT_NODES: Final = 512
"""Patterns, and results for their nodes, that a worker keeps for later schemas."""
KEPT_NODE_SIZE: Final = 20_000
"""Size of a node whose results are kept."""
KEPT_PATTERN_LENGTH: Final = 1000
"""Characters in a pattern that is kept."""
NESTED_ITEMS: Final = 16
"""Optional `prefixItems` that are written as nested options. A longer list is halved."""
NESTED_CHARACTERS: Final = 16
"""Characters of an excluded string that are written as nested choices. A longer run is halved."""
TRIED_MIN_LENGTH: Final = 256
"""The largest `minLength` for which lengths are tried directly, rather than by an automaton."""
TRAILING_ZEROS: Final = 2
"""Zeros that may follow the last significant digit of a `multipleOf`'s value, as in 1.50."""

# The matcher.
SPELLING_DEPTH: Final = 64
"""Levels of nesting and of rules across which a control token's spelling is followed."""
SPELLING_CLASS: Final = 16
"""Characters in a class that still counts as alternatives within such a spelling."""
LEAST_STATES_MB: Final = 48
"""Memory for parser states, however low `GRAMMAR_GUARD_MASK_CACHE_MB` is. Also a worker's."""
XGRAMMAR_CACHE_BYTES: Final = 96 << 20
"""xgrammar's own cache. A third holds the masks of single rules, which later grammars reuse."""
EBNF_UNROLLED: Final = 128
"""Rounds of a repeat that are written out for xgrammar. It counts larger ones itself."""
EBNF_INLINED: Final = 200
"""Size of a part that is written out at each use, to keep open text within one rule."""
POOL_MASKS: Final = 512
"""Masks kept on the device. A step with more logits rows than this raises it to their number."""

# The bound on a step. Work is counted in the automaton's units; see csrc/base/limits.h.
FIRST_SLICE_WORK: Final = 2_000
"""Work that a request in the grammar queue gets at once, however busy the step is."""
BEGINNING_SLICE: Final = 128
"""Characters or tokens of a reply's beginning that are matched at a time."""
BEGINNING_TOKEN_BYTES: Final = 16
"""The longest token that its text is spelt with."""
BEGINNING_TOKEN_WORK: Final = 60
"""What spelling one of those tokens, and the call that accepts it, count for."""

# Stop regexes.
STOP_REGEX_NODES: Final = 4_000
"""Nodes in the automata of one request's stop regexes. Those that do not fit are searched for."""
STOP_REGEX_STATES: Final = 256
"""Transitions that such an automaton keeps."""
STOP_SEARCH_STEPS: Final = 5
"""How many times `GRAMMAR_GUARD_STEP_SECONDS` one search may take."""

# Drafts.
DRAFT_TOKENS: Final = 64
"""Nodes of one request's tree under `--speculative-algorithm GRAMMAR`."""
DRAFT_PROMPT_TOKENS: Final = 32_768
"""Tokens at the end of a prompt that drafts may copy from."""
DRAFT_ROWS: Final = 512
"""Nodes of all the trees of one step, unless `GRAMMAR_GUARD_DRAFT_ROWS` is set. Each has a row of
logits, so this bounds their memory. Below it, measured costs decide."""
DRAFT_GRAPH_BYTES: Final = 640 << 20
"""Attention buffers of one width's CUDA graphs. With a very long context, it lowers those rows."""

# The command.
KEPT_VOCABULARIES: Final = 8
"""Vocabularies that `check` keeps on disk. The one that was used longest ago goes first."""
HASHED_FILE_BYTES: Final = 128 << 20
"""A model's file that is larger holds weights, and is known by its size and time of change."""
REVIEW_STEPS: Final = 1_000_000
"""Steps to find the parts of one constraint's schemas that have no value, and why."""
SHOWN_CHOICES: Final = 12
"""Texts that are listed as allowed where a text was masked. More are listed by their first byte."""
SHOWN_CHOICE_BYTES: Final = 24
"""The length of each."""
SAMPLE_TOKENS: Final = 200
"""Tokens by which a random text of `check --sample` may exceed twice the shortest text."""
SAMPLE_ATTEMPTS: Final = 10
"""Random walks for each text that is asked for. Some do not end, or fail the final check."""

# Requests.
IDLE_WAIT_SECONDS: Final = 0.002
"""How long a scheduler with nothing to run waits for a compile or a check, in each turn."""
MAX_TEMPERATURE: Final = 1e30
"""Above float32's range a temperature is infinite, and a masked logit divided by it is NaN."""

# What is indexed for one request.
QUICK_PROMPT: Final = 8192
"""Tokens of a prompt to quote from, past which it is not indexed on the thread of quick loads."""
KEPT_BAD_WORDS: Final = 16
"""Lists of `bad_words` whose indexes are kept."""

# Tool calls.
CALL_STARTS: Final = 1024
"""Texts with which a tool call may end one request's thinking."""
UNSTREAMED_STRING: Final = 24
"""Characters of a string in a call's XML, past which it is streamed and not kept for the end."""
NAMELESS_PROSE: Final = 256
"""Characters that SGLang's tool parser may hold back from a stream while they name no tool."""

# Notes between a prefill server and a decode server.
NOTE_POLL_SECONDS: Final = 0.25
"""How often a server with unanswered requests asks whether the other side has given up on them."""
NOTE_GRACE_SECONDS: Final = 2.0
"""How long a failed transfer waits for a note that gives its cause. Also a poll's time limit."""
NOTE_LIFE_SECONDS: Final = 600
"""How long a note waits to be read. SGLang itself gives up on a peer after 300 s."""
NOTES_KEPT: Final = 65_536
"""Unread notes on one bootstrap server. The oldest goes first."""
NOTES_PER_POLL: Final = 128
NOTE_CHARACTERS: Final = 1000
"""These two keep a poll within the size that the bootstrap server takes."""

# Error messages.
SHOWN_POINTER_STEP: Final = 48
"""Characters of one key of a JSON pointer that an error shows."""
SHOWN_POINTER: Final = 200
"""Characters of a whole JSON pointer that an error shows."""
SHOWN_CONFLICT: Final = 12
"""Rules of a conflict that an error names."""
SHOWN_RULES: Final = 5
"""Rules that a refusal under `mask_only` names."""

# The CPU platform.
CPU_KV_TOKENS: Final = 32_768
"""Tokens in the KV pool, unless `--max-total-tokens` or `--mem-fraction-static` is given."""
CPU_KV_SHARE: Final = 0.25
"""The share of the free memory that the KV pool may take, unless one of those flags is given."""
CPU_ATTENTION_SLOTS: Final = 1 << 15
"""KV cache slots gathered for one attention call, unless a single request has more."""
CPU_ONEDNN_ROWS: Final = 128
"""Rows of a product that oneDNN computes. It keeps code for each shape, and prefill has many."""
CPU_PACKED_BYTES: Final = 1 << 30
"""Copies of weights in oneDNN's layout, for each rank. It reads the other weights more slowly."""
