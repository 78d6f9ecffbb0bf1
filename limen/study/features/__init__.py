"""From trajectories to the table that is evaluated.

`selection` picks the signals and `columns` names their columns, both before any model runs. `outcomes` grades
the responses, `diagnostics` finds those that are no answer, `parts` cuts them at a reading point or into
steps, and `table` builds the rows.
"""
