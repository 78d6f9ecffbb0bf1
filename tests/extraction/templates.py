"""Chat templates that treat reasoning as the main families of reasoning models do."""

_TURNS = "{% for m in messages %}<{{ m.role }}>ANSWER{{ m.content }}</>{% endfor %}"
_EMPTY = "<think>\n\n</think>\n\n"


def template(before_answer, before_generation, last_only=False):
    when = "m.role == 'assistant'" + (" and loop.last" if last_only else "")
    turns = _TURNS.replace("ANSWER", "{% if " + when + " %}{{ " + repr(before_answer) + " }}{% endif %}")
    return turns + "{% if add_generation_prompt %}<assistant>{{ " + before_generation + " }}{% endif %}"


PLAIN = template("", "''")
# The model opens its own block, unless told not to think. The last finished turn shows an empty one.
SWITCHED = template(_EMPTY, f"{_EMPTY!r} if enable_thinking is false else ''", last_only=True)
# The prompt opens the block, and a finished turn closes it.
OPENED = template(_EMPTY, repr("<think>\n"), last_only=True)
# The prompt opens the block, and a finished turn has none.
DROPPED = template("", repr("<think>\n"))
CHANNELS = template("<|channel|>final<|message|>", "''")
