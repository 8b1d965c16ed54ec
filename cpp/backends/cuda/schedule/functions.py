"""What the recipes of kernels whose work the GPU schedules have in common."""

from records import Function

# Such a kernel's functions start with these two, and go on as launch.hpp says.
PLAN_AND_JOIN = (
    Function(
        name="schedule_plan",
        header="schedule/planner.cuh",
        body="schedule::Planner",
        threads=512,
        resident_blocks=1,
    ),
    Function(
        name="schedule_join",
        header="schedule/join.cuh",
        body="schedule::Join",
        threads=256,
        resident_blocks=4,
    ),
)
