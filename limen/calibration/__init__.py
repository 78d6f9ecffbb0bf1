"""The evaluation's own error rates, by simulation."""

from limen.calibration.redraw import calibrate_table
from limen.calibration.runs import calibrate_worlds
from limen.calibration.text import format_table_calibration, format_worlds
from limen.calibration.worlds import WORLDS

__all__ = ["WORLDS", "calibrate_table", "calibrate_worlds", "format_table_calibration", "format_worlds"]
