"""Cutting a long compiled loop into calls, since Python answers Ctrl-C only between them."""

WORK_PER_INTERRUPT_CHECK = 2**27
"""Speed knob: the values that one call may read in order, which takes about a tenth of a second."""


def steps_per_call(work_per_step: int) -> int:
    """How many steps one call may take, if each costs as much as reading `work_per_step` values."""
    return 1 + WORK_PER_INTERRUPT_CHECK // work_per_step
