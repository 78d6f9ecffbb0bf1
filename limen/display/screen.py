"""The first screen, which the report, the terminal and a notebook share."""

from collections.abc import Sequence

from limen.display import facts, plots, table
from limen.display.document import Beside, Block, Fact, Facts, Figures, Heading, TableBlock, Text
from limen.display.names import Record, by_question, is_primary, question_label
from limen.display.verdicts import headline, supports_claim


def answer(group: Sequence[Record], prefix: str = "", more: Sequence[Fact] = ()) -> list[Block]:
    """Of one hypothesis."""
    figure = Figures([plots.stepping(group)], prefix)
    return [Beside(Facts(facts.evidence(group)), figure), Facts([*facts.conclusion(group), *more])]


def first_screen(
    comparisons: Sequence[Record], not_evaluated: Sequence[Record] = (), more: Sequence[Fact] = ()
) -> list[Block]:
    """The headline, the first hypothesis in full, and a table of all. `more` follows the verdict."""
    blocks: list[Block] = [Text(headline(comparisons, not_evaluated), "lead")]
    if not comparisons:
        return [*blocks, Facts(more)]
    first, *others = by_question(comparisons)
    if len(by_question([*comparisons, *not_evaluated])) > 1:
        blocks.append(Heading(3, f"Hypothesis: {question_label(first[0])}"))
    earned = [
        facts.claims(supported, f"Of {question_label(group[0])}")
        for group in others
        if is_primary(group[0]) and (supported := list(filter(supports_claim, group)))
    ]
    blocks += answer(first, more=[*earned, *more])
    if (n_tests := len(comparisons) + len(not_evaluated)) > 1:
        header, rows = table.readable_table(
            [each for group in (first, *others) for each in group], not_evaluated
        )
        blocks.append(TableBlock(header, rows, range(table.n_label_columns(header))))
        blocks.append(Text(table.legend(comparisons, n_tests), "note"))
    return blocks
